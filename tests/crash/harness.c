/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Kills a process after every kind of store to shared metadata. Each scenario runs once to count
 * the points that it passes, and then again for several passes of each of them.
 */
#include <criterion/criterion.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "buffer/buffer.h"
#include "crash/crash.h"
#include "region/internal.h"

/* Of a point that a scenario passes many times: the first, the last, and some between. */
#define PASSES_TRIED 4
#define BYSTANDER_SEED 77

extern const struct scenario *const __start_scenarios[], *const __stop_scenarios[];

static unsigned *passes;

static size_t point_count(void)
{
	return __stop_cw_points - __start_cw_points;
}

/* An inlined point is listed once for each copy; the first stands for all. */
static size_t point_index(const char *name)
{
	size_t index = 0;

	while (strcmp(__start_cw_points[index], name) != 0)
		index++;
	return index;
}

static void count_pass(const char *name)
{
	passes[point_index(name)]++;
}

void crash_child_at(const char *point, unsigned nth, void (*work)(struct stage *stage),
		    struct stage *stage)
{
	pid_t pid;

	IN_CHILD (pid) {
		cw_testing_trace(NULL);
		cw_testing_arm(point, nth, SIGKILL);
		work(stage);
	}
	EQUAL(t_wait(pid), SIGKILL);
}

static int unpublish(const struct cow_name_info *info, void *region)
{
	return cow_unpublish(region, info->name);
}

/* Gives whether the victim was killed. With no @point, its passes are counted instead. */
static bool play(const struct scenario *scenario, const char *point, unsigned nth)
{
	struct stage *stage = t_shared(sizeof(*stage));
	cow_region *region = stage->region = t_region(scenario->limit ? scenario->limit : 64 * MIB);
	cow_buf *small = t_buffer(region, 1000, 0, BYSTANDER_SEED);
	cow_buf *large = t_buffer(region, 100 * KIB, 0, BYSTANDER_SEED);
	int signal;
	pid_t pid;

	OK(cow_scope_open(region, &stage->scope));
	if (scenario->setup)
		scenario->setup(stage);
	IN_CHILD (pid) {
		if (point)
			cw_testing_arm(point, nth, SIGKILL);
		else
			cw_testing_trace(count_pass);
		scenario->victim(stage);
	}
	signal = t_wait(pid);
	CHECK(!signal || signal == SIGKILL);

	OK(cow_region_check(region));
	if (scenario->verify)
		scenario->verify(stage);
	cow_release(t_buffer(region, 1000, 0, 1));
	cow_release(t_buffer(region, 100 * KIB, 0, 1));
	CHECK(t_holds(small, BYSTANDER_SEED) && t_holds(large, BYSTANDER_SEED));

	cow_release(small);
	cow_release(large);
	for (size_t i = 0; i < CW_COUNT(stage->bufs); i++)
		cow_release(stage->bufs[i]);
	OK(cow_scope_close(region, stage->scope));
	OK(cow_list(region, unpublish, region));
	EQUAL(t_stat(region, COW_STAT_MEMBERS), 1);
	t_region_done(region);
	munmap(stage, sizeof(*stage));
	return signal;
}

static const struct scenario *playing;
static const char *playing_point;
static unsigned playing_nth;

static void say_where(int signal)
{
	fprintf(stderr, "  in scenario %s, killed at pass %u of %s\n", playing->name, playing_nth,
		playing_point ? playing_point : "no point");
	raise(signal);
}

Test(crash, survivors_go_on_after_a_kill_at_every_point, .timeout = 300)
{
	bool *killed_at = t_shared(point_count());
	unsigned kills = 0;

	passes = t_shared(point_count() * sizeof(*passes));
	sigaction(SIGABRT, &(struct sigaction){ .sa_handler = say_where, .sa_flags = SA_RESETHAND },
		  NULL);
	for (const struct scenario *const *entry = __start_scenarios; entry < __stop_scenarios;
	     entry++) {
		playing = *entry;
		playing_point = NULL;
		memset(passes, 0, point_count() * sizeof(*passes));
		cr_assert_not(play(playing, NULL, 0));
		for (size_t point = 0; point < point_count(); point++) {
			unsigned tries = MIN(passes[point], PASSES_TRIED);

			for (unsigned try = 0; try < tries; try++) {
				playing_point = __start_cw_points[point];
				playing_nth =
					1 + (try ? try * (passes[point] - 1) / (tries - 1) : 0);
				if (play(playing, playing_point, playing_nth)) {
					killed_at[point] = true;
					kills++;
				}
			}
		}
	}
	for (size_t point = 0; point < point_count(); point++)
		cr_expect(killed_at[point_index(__start_cw_points[point])] ||
				  (!t_has_scan() &&
				   !strcmp(__start_cw_points[point], "reclaim.punching_held")),
			  "no scenario reaches the point %s", __start_cw_points[point]);
	cr_log_info("%u kills", kills);
}

/* cw_hold_add() with a planted bug: the hold is recorded before it is aimed at its context. */
static void hold_in_the_wrong_order(struct stage *stage)
{
	cow_buf *buf = t_buffer(stage->region, 100, 0, 1);
	struct cw_region *r = &stage->region->core;
	uint32_t hold;

	OK(cw_enter(r, 0, 1, CW_WITHIN_BUDGET));
	hold = cw_table_take(r, CW_HOLDS);
	cw_context_of(buf->proxy)->count++;
	r->holds[hold].owner = cw_self(r);
	if (stage->progress)
		raise(SIGKILL);
	r->holds[hold].context = buf->proxy->context;
	cw_unlock(r);
}

static void kill_in_between(struct stage *stage)
{
	stage->progress = 1;
}

Test(crash, a_planted_ordering_bug_is_caught_by_a_kill_and_not_without)
{
	struct scenario planted = { .name = "planted", .victim = hold_in_the_wrong_order };
	pid_t pid;

	cr_assert_not(play(&planted, "none", 1));
	planted.setup = kill_in_between;
	IN_CHILD (pid) {
		CHECK(freopen("/dev/null", "w", stderr));
		play(&planted, "none", 1);
	}
	cr_assert_eq(t_wait(pid), SIGABRT);
}
