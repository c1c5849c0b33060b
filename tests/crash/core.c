/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Crash scenarios for allocation, tickets, names, snapshots, fork and repair. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "buffer/buffer.h"
#include "crash/crash.h"

static void allocate_small(struct stage *stage)
{
	cow_buf *bufs[40];

	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < CW_COUNT(bufs); i++)
			bufs[i] = t_buffer(stage->region, 16 * KIB, 0, i);
		for (size_t i = 0; i < CW_COUNT(bufs); i++)
			cow_release(bufs[i]);
	}
	OK(cow_region_trim(stage->region));
}

SCENARIO(small_buffers, .victim = allocate_small);

static void allocate_large(struct stage *stage)
{
	cow_buf *a, *b;

	OK(cow_alloc(stage->region, 3 * MIB, 0, &a));
	cow_release(a);
	OK(cow_alloc(stage->region, 3 * MIB, COW_ZERO, &a));
	OK(cow_alloc(stage->region, 70 * MIB, COW_SPARSE, &b));
	t_mutable(b)[69 * MIB] = 1;
	cow_release(b);
	cow_release(a);
	OK(cow_region_set(stage->region, COW_SET_WARM_BYTES, 0));
	OK(cow_region_trim(stage->region));
}

/* Whatever the victim left half punched must not be taken for zeros, or for backed. */
static void fresh_memory_is_zero(struct stage *stage)
{
	static const char zeros[4 * KIB];
	cow_buf *buf;

	OK(cow_alloc(stage->region, 4 * MIB, COW_ZERO, &buf));
	for (size_t at = 0; at < 4 * MIB; at += 64 * KIB)
		OK(memcmp((const char *)cow_data(buf) + at, zeros, sizeof(zeros)));
	cow_release(buf);
}

SCENARIO(large_buffers, .limit = 128 * MIB, .victim = allocate_large,
	 .verify = fresh_memory_is_zero);

static void grow_and_shrink_tables(struct stage *stage)
{
	static cow_buf *bufs[2100];

	for (size_t i = 0; i < CW_COUNT(bufs); i++)
		OK(cow_alloc(stage->region, 64, 0, &bufs[i]));
	for (size_t i = 0; i < CW_COUNT(bufs); i++)
		cow_release(bufs[i]);
	OK(cow_region_trim(stage->region));
}

SCENARIO(tables, .victim = grow_and_shrink_tables);

static void offer_ticket(struct stage *stage)
{
	OK(cow_give(t_buffer(stage->region, 200 * KIB, 0, 1), stage->scope, &stage->tickets[0]));
}

static void pass_tickets(struct stage *stage)
{
	cow_buf *buf = t_import(stage->region, &stage->tickets[0]), *part;
	cow_ticket ticket;
	uint64_t scope;

	stage->progress = 1;
	OK(cow_export(buf, stage->scope, &stage->tickets[1]));
	stage->progress = 2;
	OK(cow_slice(buf, 0, 80, &part));
	OK(cow_give(part, stage->scope, &stage->tickets[2]));
	stage->progress = 3;
	OK(cow_scope_open(stage->region, &scope));
	OK(cow_export(buf, scope, &ticket));
	OK(cow_give(buf, scope, &ticket));
	OK(cow_scope_close(stage->region, scope));
}

static void issued_tickets_arrive(struct stage *stage)
{
	int err = cow_import(stage->region, &stage->tickets[0], &stage->bufs[0]);

	CHECK(err == -ESTALE || (!err && !stage->progress && t_holds(stage->bufs[0], 1)));
	for (int i = 1; i < stage->progress; i++)
		CHECK(t_holds(stage->bufs[i] = t_import(stage->region, &stage->tickets[i]), 1));
}

SCENARIO(tickets, .setup = offer_ticket, .victim = pass_tickets, .verify = issued_tickets_arrive);

static void publish_first(struct stage *stage)
{
	t_publish(stage->region, "replaced", 5000, 1);
	t_publish(stage->region, "removed", 5000, 1);
}

static int create_seed_3(cow_region *region, void *unused, cow_buf **out)
{
	(void)unused;
	*out = t_buffer(region, 5000, 0, 3);
	return 0;
}

static void change_names(struct stage *stage)
{
	cow_buf *buf;

	cow_release(t_lookup(stage->region, "replaced"));
	t_publish(stage->region, "replaced", 5000, 2);
	stage->progress = 1;
	OK(cow_unpublish(stage->region, "removed"));
	OK(cow_lookup_or_create(stage->region, "created", create_seed_3, NULL, 0, &buf));
}

static void names_are_old_or_new(struct stage *stage)
{
	cow_region *region = stage->region;
	int err = cow_lookup(region, "removed", &stage->bufs[0]);

	CHECK(err == -ENOENT || (!err && t_holds(stage->bufs[0], 1)));
	stage->bufs[1] = t_lookup(region, "replaced");
	CHECK(t_holds(stage->bufs[1], 2) || (!stage->progress && t_holds(stage->bufs[1], 1)));
	OK(cow_lookup_or_create(region, "created", create_seed_3, NULL, 0, &stage->bufs[2]));
	CHECK(t_holds(stage->bufs[2], 3));
}

SCENARIO(names, .setup = publish_first, .victim = change_names, .verify = names_are_old_or_new);

#define MODEL_SIZE (256 * KIB)
#define GENERATIONS 4

static void write_generation(char *data, int generation)
{
	data[0] = generation;
	memset(data + generation * 8 * KIB, generation, 5 * KIB);
}

static void publish_generations(struct stage *stage)
{
	cow_buf *buf = t_buffer(stage->region, MODEL_SIZE, 0, 1);
	char *data = t_map(buf);

	for (int generation = 1; generation <= GENERATIONS; generation++) {
		write_generation(data, generation);
		OK(cow_publish(buf, "model"));
		stage->progress = generation;
		OK(cow_compact(buf));
	}
}

static void a_whole_generation_is_published(struct stage *stage)
{
	static char expected[MODEL_SIZE];
	const char *data;

	if (cow_lookup(stage->region, "model", &stage->bufs[0]) == -ENOENT && !stage->progress)
		return;
	data = cow_data(stage->bufs[0]);
	CHECK(data[0] == stage->progress || data[0] == stage->progress + 1);
	t_fill(expected, MODEL_SIZE, 1);
	for (int generation = 1; generation <= data[0]; generation++)
		write_generation(expected, generation);
	OK(memcmp(data, expected, MODEL_SIZE));
}

SCENARIO(snapshots, .victim = publish_generations, .verify = a_whole_generation_is_published);

static void punch_and_pin(struct stage *stage)
{
	cow_buf *buf;
	uint32_t pin;
	char *data;

	OK(cow_alloc(stage->region, 4 * MIB, 0, &buf));
	data = t_map(buf);
	cow_release(t_clone(buf));
	memset(data, 1, 4 * MIB);
	OK(cow_tidy(buf));
	cow_release(buf);
	OK(cow_alloc(stage->region, 100, COW_PINNED | COW_SHARED, &buf));
	OK(cw_pin(&stage->region->core, cw_context_of(buf->proxy)->offset, 100, &pin));
	OK(cow_unshare(buf));
	cow_release(buf);
	cw_drop(&stage->region->core, pin);
}

SCENARIO(punching_and_pinning, .victim = punch_and_pin);

static void die_with_pinned_buffers(struct stage *stage)
{
	pid_t pid;

	IN_CHILD (pid) {
		cw_testing_trace(NULL);
		cw_testing_arm(NULL, 0, 0);
		for (size_t size = 100; size < 4 * MIB; size += 3 * MIB) {
			cow_buf *buf = t_buffer(stage->region, size, COW_PINNED, 1);
			uint32_t pin;

			OK(cw_pin(&stage->region->core, cw_context_of(buf->proxy)->offset, size,
				  &pin));
		}
	}
	t_join(pid);
	OK(cow_region_trim(stage->region));
}

SCENARIO(exposing, .victim = die_with_pinned_buffers);

static void fork_and_reap(struct stage *stage)
{
	pid_t pid;

	t_map(t_buffer(stage->region, 128 * KIB, 0, 1));
	IN_CHILD (pid) {
	}
	t_join(pid);
	EQUAL(t_stat(stage->region, COW_STAT_MEMBERS), 2);
}

SCENARIO(forking, .victim = fork_and_reap);

static void close_with_memory_to_give_back(struct stage *stage)
{
	cow_region *region;
	cow_ticket ticket;
	uint64_t scope;

	/* The survivor's region has inherited handles, which would keep it attached. */
	OK(cow_region_open(stage->path, 16 * MIB, 0, &region));
	OK(cow_region_set(region, COW_SET_WARM_BYTES, 0));
	OK(cow_scope_open(region, &scope));
	OK(cow_give(t_buffer(region, 4 * MIB, 0, 1), scope, &ticket));
	cow_region_close(region);
}

static void make_a_file_region(struct stage *stage)
{
	cow_region *region;
	snprintf(stage->path, sizeof(stage->path), "/dev/shm/%s", cow_region_name(stage->region));
	OK(cow_region_open(stage->path, 16 * MIB, COW_EXCL, &region));
	cow_region_close(region);
}

static void the_file_region_opens_empty(struct stage *stage)
{
	cow_region *region;

	OK(cow_region_open(stage->path, 16 * MIB, COW_EXISTING, &region));
	OK(cow_region_remove(stage->path));
	t_region_done(region);
}

SCENARIO(leaving, .setup = make_a_file_region, .victim = close_with_memory_to_give_back,
	 .verify = the_file_region_opens_empty);

static void die_replacing_a_name(struct stage *stage)
{
	publish_first(stage);
	crash_child_at("hold.retargeted", 1, change_names, stage);
}

/* The survivor's fork would repair, so the victim is the one to find the lock orphaned. */
static void repair(struct stage *stage)
{
	die_replacing_a_name(stage);
	OK(cow_region_check(stage->region));
	EQUAL(t_stat(stage->region, COW_STAT_REPAIRS), 1);
}

SCENARIO(repairing, .victim = repair);

static void look_up_first(struct stage *stage)
{
	t_lookup(stage->region, "replaced");
}

static void repair_a_section(struct stage *stage)
{
	publish_first(stage);
	crash_child_at("hold.looked_up", 1, look_up_first, stage);
	EQUAL(t_stat(stage->region, COW_STAT_REPAIRS), 1);
}

SCENARIO(repairing_a_section, .victim = repair_a_section);

/* The lock names this very process, which is as stuck as a stopped one. */
static void do_without_the_lock(struct stage *stage)
{
	struct cw_region *r = &stage->region->core;
	cow_buf *buf = t_buffer(stage->region, 100 * KIB, COW_SHARED, 1);

	OK(cw_lock(r, CW_PATIENTLY));
	cow_release(buf);
	buf = t_buffer(stage->region, 100 * KIB, COW_SHARED, 2);
	cow_release(buf);
	cw_unlock(r);
	OK(cow_region_check(stage->region));
}

SCENARIO(without_the_lock, .victim = do_without_the_lock);

static void make_a_region_of_format_1(struct stage *stage)
{
	cow_region *region;

	make_a_file_region(stage);
	OK(cow_region_open(stage->path, 0, COW_EXISTING, &region));
	region->core.header->identity.version = 1;
	cow_region_close(region);
}

static void migrate(struct stage *stage)
{
	cow_region *region;

	OK(cow_region_open(stage->path, 0, COW_EXISTING, &region));
}

SCENARIO(migrating, .setup = make_a_region_of_format_1, .victim = migrate,
	 .verify = the_file_region_opens_empty);
