/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Names, their versions, and creating once. */
#include <criterion/criterion.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "buffer/buffer.h"
#include "support/support.h"

TestSuite(name, .timeout = 60);

Test(name, a_name_holds_a_snapshot_and_handles_outlive_it)
{
	cow_region *region = t_region(0);
	cow_buf *buf = t_buffer(region, MIB, 0, 1), *old, *new;

	FAILS(cow_lookup(region, "w", &old), ENOENT, "'w'");
	OK(cow_publish(buf, "w"));
	t_fill(t_mutable(buf), MIB, 2);
	old = t_lookup(region, "w");
	OK(cow_publish(buf, "w"));
	cow_release(buf);
	new = t_lookup(region, "w");
	OK(cow_unpublish(region, "w"));
	FAILS(cow_unpublish(region, "w"), ENOENT, "'w'");
	CHECK(t_holds(old, 1) && t_holds(new, 2) && t_mutable(new) == cow_data(new));
	t_fill(t_mutable(new), MIB, 3);
	cow_release(old);
	cow_release(new);
	t_region_done(region);
}

Test(name, a_stray_store_into_a_published_buffer_faults)
{
	cow_region *region = t_region(0);
	cow_buf *buf;
	pid_t pid;

	t_publish(region, "w", MIB, 1);
	IN_CHILD (pid) {
		signal(SIGSEGV, SIG_DFL);
		*(volatile char *)cow_data(t_lookup(region, "w")) = 1;
	}
	EQUAL(t_wait(pid), SIGSEGV);
	CHECK(t_holds(buf = t_lookup(region, "w"), 1));
	cow_release(buf);
	OK(cow_unpublish(region, "w"));
	cow_release(t_buffer(region, MIB, 0, 2));
	t_region_done(region);
}

static int note_name(const struct cow_name_info *info, void *seen)
{
	EQUAL(info->kind, COW_NAME_BUFFER);
	EQUAL(info->size, strlen(info->name));
	*(size_t *)seen += info->size;
	return 0;
}

Test(name, any_text_up_to_the_limit_is_a_name)
{
	char longest[COW_NAME_MAX + 2] = "";
	const char *names[] = { "a/b c", "\"quo\tted\"\n", "gr\xc3\xbc\xc3\x9f", longest + 1 };
	cow_region *region = t_region(0);
	size_t seen = 0, expected = 0;
	cow_buf *buf = t_buffer(region, 1, 0, 1);

	memset(longest, 'x', COW_NAME_MAX + 1);
	FAILS(cow_publish(buf, longest), ENAMETOOLONG, "1023");
	FAILS(cow_publish(buf, ""), EINVAL, "empty");
	CHECK(!cow_is_lazy(buf));
	cow_release(buf);
	for (int i = 0; i < 4; i++) {
		t_publish(region, names[i], strlen(names[i]), i);
		expected += strlen(names[i]);
	}
	OK(cow_list(region, note_name, &seen));
	EQUAL(seen, expected);
	for (int i = 0; i < 4; i++)
		OK(cow_unpublish(region, names[i]));
	t_region_done(region);
}

Test(name, a_reader_sees_only_whole_versions_in_order)
{
	cow_region *region = t_region(0);
	uint64_t version = 0;
	cow_buf *buf;
	pid_t pid;

	FAILS(cow_lookup_newer(region, "w", &version, 0, &buf), ETIMEDOUT, "'w'");
	IN_CHILD (pid)
		for (int seed = 1; seed <= 500; seed++)
			t_publish(region, "w", 70 * KIB, seed);
	while (version < 500) {
		uint64_t last = version;

		OK(cow_lookup_newer(region, "w", &version, -1, &buf));
		CHECK(version > last && t_holds(buf, version));
		cow_release(buf);
	}
	t_join(pid);
	FAILS(cow_lookup_newer(region, "w", &version, 5, &buf), ETIMEDOUT, "timed out");
	OK(cow_unpublish(region, "w"));
	t_publish(region, "w", 10, 1);
	OK(cow_lookup_newer(region, "w", &version, 0, &buf));
	cow_release(buf);
	OK(cow_unpublish(region, "w"));
	t_region_done(region);
}

static void ignore(int signal)
{
	(void)signal;
}

Test(name, a_signal_interrupts_a_wait)
{
	const struct itimerval often = { { 0, 7000 }, { 0, 7000 } };
	cow_region *region = t_region(0);
	uint64_t version = 0;
	cow_buf *buf;
	pid_t pid;

	IN_CHILD (pid) {
		signal(SIGALRM, ignore);
		OK(setitimer(ITIMER_REAL, &often, NULL));
		FAILS(cow_lookup_newer(region, "w", &version, -1, &buf), EINTR, "interrupted");
	}
	t_join(pid);
	t_region_done(region);
}

/* The first loader hangs halfway, to be killed. */
static int load(cow_region *region, void *loads, cow_buf **out)
{
	int before = *(int *)loads;

	*out = t_buffer(region, 4 * MIB, 0, before);
	t_post(loads);
	if (!before)
		pause();
	return 0;
}

Test(name, one_process_creates_and_another_takes_over_if_it_dies)
{
	cow_region *region = t_region(0);
	int *loads = t_shared(sizeof(*loads));
	pid_t pids[5];
	cow_buf *buf;

	for (int p = 0; p < 5; p++) {
		IN_CHILD (pids[p]) {
			OK(cow_lookup_or_create(region, "w", load, loads, -1, &buf));
			CHECK(t_holds(buf, 1));
		}
		t_await(loads, 1);
	}
	FAILS(cow_lookup(region, "w", &buf), ENOENT, "'w'");
	FAILS(cow_lookup_or_create(region, "w", load, loads, 10, &buf), ETIMEDOUT, "'w'");
	t_kill(pids[0]);
	for (int p = 1; p < 5; p++)
		t_join(pids[p]);
	EQUAL(*loads, 2);
	EQUAL(t_stat(region, COW_STAT_USED), 4 * MIB);
	OK(cow_unpublish(region, "w"));
	t_region_done(region);
}

static int refuse(cow_region *region, void *unused, cow_buf **out)
{
	(void)region, (void)unused, (void)out;
	return -EIO;
}

Test(name, a_failed_creation_leaves_no_claim)
{
	cow_region *region = t_region(0);
	cow_buf *buf;

	EQUAL(cow_lookup_or_create(region, "w", refuse, NULL, 0, &buf), -EIO);
	EQUAL(cow_lookup_or_create(region, "w", refuse, NULL, 0, &buf), -EIO);
	t_region_done(region);
}

Test(name, workers_edit_a_published_buffer_for_a_few_pages_each)
{
	cow_region *region = t_region(0);
	int *step = t_shared(sizeof(*step));
	pid_t pids[4];

	t_publish(region, "w", 64 * MIB, 1);
	for (int p = 0; p < 4; p++) {
		IN_CHILD (pids[p]) {
			char *data = t_map(t_lookup(region, "w"));
			uint64_t before = t_memory("/proc/self/smaps_rollup", "Anonymous");

			data[p * MIB] ^= 1;
			t_post(step);
			t_await(step, 4);
			CHECK(t_memory("/proc/self/smaps_rollup", "Anonymous") < before + MIB);
			data[p * MIB] ^= 1;
			CHECK(t_filled(data, 64 * MIB, 1));
		}
	}
	for (int p = 0; p < 4; p++)
		t_join(pids[p]);
	EQUAL(t_stat(region, COW_STAT_USED), 64 * MIB);
	OK(cow_unpublish(region, "w"));
	t_region_done(region);
}

Test(name, the_table_of_names_shrinks_again)
{
	cow_region *own = t_region(64 * MIB);
	const struct cw_table *table = &own->core.header->tables[CW_BUCKETS];
	cow_buf *buf = t_buffer(own, 100, 0, 1);
	uint32_t backed = table->backed;
	char name[16];

	for (int i = 0; i < 20000; i++) {
		snprintf(name, sizeof(name), "%d", i);
		OK(cow_publish(buf, name));
	}
	CHECK(table->backed > 8 * backed);
	for (int i = 0; i < 20000; i++) {
		snprintf(name, sizeof(name), "%d", i);
		OK(i % 1000 ? cow_unpublish(own, name) : 0);
	}
	CHECK(table->top < 100 && table->backed <= 3 * backed);
	OK(cow_region_check(own));
	for (int i = 0; i < 20000; i += 1000) {
		snprintf(name, sizeof(name), "%d", i);
		OK(cow_unpublish(own, name));
	}
	cow_release(buf);
	OK(cow_region_trim(own));
	EQUAL(table->backed, backed);
	t_region_done(own);
}
