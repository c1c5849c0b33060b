/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Tickets and scopes, between real processes. */
#include <criterion/criterion.h>
#include <string.h>
#include <unistd.h>

#include "os/util.h"
#include "support/support.h"

TestSuite(ticket, .timeout = 60);

Test(ticket, tickets_outlive_their_sender)
{
	cow_region *region = t_region(0);
	cow_ticket *tickets = t_shared(50 * sizeof(*tickets));
	pid_t pid;

	IN_CHILD (pid)
		for (int i = 0; i < 50; i++)
			OK(cow_give(t_buffer(region, 1 + i * 3000, 0, i), 0, &tickets[i]));
	t_join(pid);
	OK(cow_region_trim(region));
	EQUAL(t_stat(region, COW_STAT_TICKETS), 50);
	for (int i = 0; i < 50; i++) {
		cow_buf *buf = t_import(region, &tickets[i]);
		const void *data = cow_data(buf);

		CHECK(t_holds(buf, i) && !cow_is_lazy(buf) && t_mutable(buf) == data);
		cow_release(buf);
	}
	t_region_done(region);
}

Test(ticket, neither_side_of_an_export_sees_the_other_s_writes)
{
	cow_region *region = t_region(0);
	cow_ticket *ticket = t_shared(sizeof(*ticket));
	int *step = t_shared(sizeof(*step));
	cow_buf *buf;
	pid_t pid;

	IN_CHILD (pid) {
		t_await(step, 1);
		buf = t_import(region, ticket);
		CHECK(t_holds(buf, 1));
		t_fill(t_mutable(buf), 3 * MIB, 3);
	}
	buf = t_buffer(region, 3 * MIB, 0, 1);
	OK(cow_export(buf, 0, ticket));
	CHECK(cow_is_lazy(buf));
	t_fill(t_mutable(buf), 3 * MIB, 2);
	t_post(step);
	t_join(pid);
	CHECK(t_holds(buf, 2));
	cow_release(buf);
	t_region_done(region);
}

Test(ticket, an_import_in_the_same_process_is_a_clone)
{
	cow_region *region = t_region(0);
	cow_buf *a = t_buffer(region, 3 * MIB, 0, 1), *b;
	cow_ticket ticket;

	OK(cow_export(a, 0, &ticket));
	b = t_import(region, &ticket);
	CHECK(cow_data(a) == cow_data(b) && cow_is_lazy(b));
	cow_release(b);
	t_fill(t_mutable(a), 3 * MIB, 2);
	EQUAL(t_stat(region, COW_STAT_COPIED), 0);
	cow_release(a);
	t_region_done(region);
}

Test(ticket, a_stale_foreign_or_damaged_ticket_is_an_error)
{
	cow_region *region = t_region(0), *other = t_region(0);
	cow_ticket first, second, broken = { 0 };
	cow_buf *buf;

	FAILS(cow_import(region, &broken, &buf), EINVAL, "not a ticket");
	OK(cow_give(t_buffer(region, 100, 0, 1), 0, &first));
	FAILS(cow_import(other, &first, &buf), EXDEV, "another region");
	for (size_t bit = 0; bit < 8 * sizeof(broken); bit++) {
		broken = first;
		broken.bytes[bit / 8] ^= 1 << bit % 8;
		EQUAL(cow_import(region, &broken, &buf), -EINVAL);
	}
	OK(cow_give(t_import(region, &first), 0, &second));
	FAILS(cow_import(region, &first, &buf), ESTALE, "already");
	OK(cow_cancel(region, &second));
	FAILS(cow_import(region, &second, &buf), ESTALE, "cancelled");
	t_region_done(region);
	t_region_done(other);
}

Test(ticket, of_racing_importers_exactly_one_succeeds)
{
	static cow_ticket tickets[2000];
	cow_region *region = t_region(0);
	int *wins = t_shared(2001 * sizeof(*wins));
	pid_t pids[4];

	for (int i = 0; i < 2000; i++)
		OK(cow_give(t_buffer(region, 64, 0, i), 0, &tickets[i]));
	for (int p = 0; p < 4; p++) {
		IN_CHILD (pids[p]) {
			t_post(&wins[2000]);
			t_await(&wins[2000], 4);
			for (int i = 0; i < 2000; i++) {
				cow_buf *buf;

				if (!cow_import(region, &tickets[i], &buf) && t_holds(buf, i))
					t_post(&wins[i]);
			}
		}
	}
	for (int p = 0; p < 4; p++)
		t_join(pids[p]);
	for (int i = 0; i < 2000; i++)
		EQUAL(wins[i], 1);
	t_region_done(region);
}

Test(ticket, closing_a_scope_cancels_what_was_not_redeemed)
{
	cow_region *region = t_region(64 * MIB);
	cow_ticket *tickets = t_shared(4 * sizeof(*tickets));

	for (int epoch = 0; epoch < 20; epoch++) {
		cow_buf *buf, *late;
		uint64_t scope;
		pid_t pid;

		OK(cow_scope_open(region, &scope));
		IN_CHILD (pid)
			for (int i = 0; i < 4; i++)
				OK(cow_give(t_buffer(region, MIB, 0, i), scope, &tickets[i]));
		t_join(pid);
		buf = t_import(region, &tickets[0]);
		OK(cow_scope_close(region, scope));
		FAILS(cow_scope_close(region, scope), ESTALE, "not open");
		FAILS(cow_import(region, &tickets[1], &late), ESTALE, "cancelled");
		FAILS(cow_give(buf, scope, &tickets[1]), ESTALE, "not open");
		CHECK(t_holds(buf, 0));
		cow_release(buf);
		EQUAL(t_stat(region, COW_STAT_USED), 0);
	}
	FAILS(cow_scope_close(region, 0), EINVAL, "scope 0");
	t_region_done(region);
}

Test(ticket, a_scope_ends_with_its_opener)
{
	cow_region *region = t_region(0);
	uint64_t *scope = t_shared(sizeof(*scope));
	int *step = t_shared(sizeof(*step));
	cow_ticket ticket;
	cow_buf *buf;
	pid_t pid;

	IN_CHILD (pid) {
		OK(cow_scope_open(region, scope));
		t_post(step);
		pause();
	}
	t_await(step, 1);
	OK(cow_give(t_buffer(region, 100, 0, 1), *scope, &ticket));
	t_kill(pid);
	FAILS(cow_import(region, &ticket, &buf), ESTALE, "cancelled");
	t_region_done(region);
}

Test(ticket, a_forwarded_buffer_is_never_copied_and_waits_for_a_late_worker)
{
	cow_region *region = t_region(0);
	cow_ticket *tickets = t_shared(5 * sizeof(*tickets));
	pid_t pid;

	IN_CHILD (pid)
		OK(cow_give(t_buffer(region, 8 * MIB, 0, 1), 0, &tickets[4]));
	t_join(pid);
	IN_CHILD (pid) {
		cow_buf *buf = t_import(region, &tickets[4]);

		for (int i = 0; i < 4; i++)
			OK(cow_export(buf, 0, &tickets[i]));
	}
	for (int i = 0; i < 4; i++) {
		t_join(pid);
		OK(cow_region_trim(region));
		IN_CHILD (pid)
			CHECK(t_holds(t_import(region, &tickets[i]), 1));
	}
	t_join(pid);
	EQUAL(t_stat(region, COW_STAT_COPIED), 0);
	t_region_done(region);
}

Test(ticket, many_small_buffers_take_no_descriptors_and_few_mappings)
{
	static cow_buf *bufs[200000];
	cow_region *region = t_region(0);
	unsigned descriptors = t_descriptors(), mappings = t_mappings();

	for (size_t i = 0; i < CW_COUNT(bufs); i++) {
		cow_ticket ticket;

		OK(cow_give(t_buffer(region, 64, 0, i), 0, &ticket));
		bufs[i] = t_import(region, &ticket);
	}
	EQUAL(t_descriptors(), descriptors);
	CHECK(t_mappings() < mappings + 50);
	CHECK(t_stat(region, COW_STAT_COMMITTED) < 160 * CW_COUNT(bufs));
	for (size_t i = 0; i < CW_COUNT(bufs); i++) {
		CHECK(t_holds(bufs[i], i));
		cow_release(bufs[i]);
	}
	t_region_done(region);
}
