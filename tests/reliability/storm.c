/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Workers use everything at once while they are killed, stopped and continued at random.
 *
 *   storm [KILLS [SEED]]
 *
 * Every page of every buffer vouches for itself, and a buffer's first page for the versions of all
 * the others. A wrong byte, a worker that gets nowhere, a broken invariant or a leak fails the run.
 */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/wait.h"
#include "support/support.h"

#define WORKERS 4
#define SLOTS 6
#define TICKETS 8
#define PAGE ((size_t)4096)

/* At the start of each page, which is otherwise made from the seed. */
struct stamp {
	uint64_t seed, sum;
};

static struct board {
	int steps[WORKERS];
	int failed;
	uint64_t scope;
	cow_ticket tickets[TICKETS];
} * board;

static cow_region *region;
static cow_queue *queue;
static cow_buf *slots[SLOTS];
static uint64_t state;

static size_t below(size_t limit)
{
	return t_random(&state) % limit;
}

static size_t page_size(size_t size, size_t at)
{
	return MIN(size - at, PAGE);
}

static void write_page(char *data, size_t size, size_t at)
{
	struct stamp *stamp = (struct stamp *)(data + at);
	uint64_t seed = t_random(&state);

	((struct stamp *)data)->sum += seed - stamp->seed;
	stamp->seed = seed;
	t_fill(stamp + 1, page_size(size, at) - sizeof(*stamp), seed);
}

static cow_buf *verified(cow_buf *buf)
{
	const char *data = cow_data(buf);
	uint64_t sum = 0;

	for (size_t at = 0; at < cow_size(buf); at += PAGE) {
		const struct stamp *stamp = (const struct stamp *)(data + at);

		CHECK(t_filled(stamp + 1, page_size(cow_size(buf), at) - sizeof(*stamp),
			       stamp->seed));
		sum += stamp->seed;
	}
	CHECK(sum == ((const struct stamp *)data)->sum);
	return buf;
}

static void keep(cow_buf *buf)
{
	cow_buf **slot = &slots[below(SLOTS)];

	if (*slot)
		cow_release(verified(*slot));
	*slot = verified(buf);
}

static void allocate(void)
{
	size_t size = below(2) ? 64 * (1 + below(300)) : PAGE * (16 + below(below(100) ? 24 : 600));
	cow_buf *buf;
	char *data;

	OK(cow_alloc(region, size, COW_ZERO, &buf));
	data = t_mutable(buf);
	for (size_t at = 0; at < size; at += PAGE)
		write_page(data, size, at);
	keep(buf);
}

static void edit(cow_buf *buf)
{
	char *data = below(4) ? t_map(buf) : t_mutable(buf);

	write_page(data, cow_size(buf), below(cw_div_up(cow_size(buf), PAGE)) * PAGE);
}

/* The board has no lock, so a ticket may be torn or taken: that must be an error and no more. */
static void swap_tickets(cow_buf *buf)
{
	cow_ticket *place = &board->tickets[below(TICKETS)], ticket = *place;
	cow_buf *got;
	int err = cow_import(region, &ticket, &got);

	CHECK(!err || err == -ESTALE || err == -EINVAL);
	if (!cow_export(buf, cw_load(&board->scope), &ticket))
		*place = ticket;
	if (!err)
		keep(got);
}

static void use_names(cow_buf *buf)
{
	char name[] = { 'a' + below(4), '\0' };
	cow_buf *got;

	if (below(2))
		OK(cow_publish(buf, name));
	else if (!below(8))
		cow_unpublish(region, name);
	else if (!cow_lookup(region, name, &got))
		keep(got);
}

static void use_queue(cow_buf **slot)
{
	cow_buf *got;
	uint64_t tag;

	if (below(2)) {
		if (!cow_queue_push(queue, *slot, cow_size(*slot), 0))
			*slot = NULL;
	} else if (!cow_queue_pop(queue, 0, &got, &tag)) {
		EQUAL(cow_size(got), tag);
		keep(got);
	}
}

static void fork_and_edit(void)
{
	pid_t pid;

	IN_CHILD (pid)
		for (int i = 0; i < SLOTS; i++)
			if (slots[i])
				edit(verified(slots[i]));
	for (int i = 0; i < SLOTS; i++)
		if (slots[i])
			edit(slots[i]);
	t_join(pid);
}

static void step(void)
{
	cow_buf **slot = &slots[below(SLOTS)];
	size_t choice = below(200);

	if (!*slot || choice < 20)
		allocate();
	else if (choice < 70)
		edit(*slot);
	else if (choice < 95)
		keep(t_clone(*slot));
	else if (choice < 105)
		OK(cow_compact(*slot));
	else if (choice < 135)
		swap_tickets(*slot);
	else if (choice < 165)
		use_names(*slot);
	else if (choice < 198)
		use_queue(slot);
	else if (choice < 199)
		fork_and_edit();
	else
		OK(cow_region_check(region));
}

/* Also a worker's child has to be heard, whose parent may be killed before it can tell. */
static void report_failure(int signal)
{
	cw_store(&board->failed, 1);
	_exit(128 + signal);
}

static _Noreturn void work(int index)
{
	signal(SIGABRT, report_failure);
	signal(SIGSEGV, report_failure);
	signal(SIGBUS, report_failure);
	/* Below the killer, which would otherwise wait for a turn. */
	OK(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){ 0 }));
	OK(cow_queue_open(region, "queue", 8, COW_PRODUCER | COW_CONSUMER, &queue));
	for (;;) {
		step();
		t_post(&board->steps[index]);
	}
}

/* With @apart, as process 1 of a pid namespace of its own. */
static pid_t start(int index, bool apart)
{
	static pid_t *inner;
	uint64_t seed = t_random(&state);
	pid_t pid;

	if (!inner)
		inner = t_shared(sizeof(*inner));
	IN_CHILD (pid) {
		state = seed;
		if (!apart)
			work(index);
		OK(unshare(CLONE_NEWPID));
		pid = fork();
		if (!pid)
			work(index);
		*inner = pid;
	}
	if (!apart)
		return pid;
	t_join(pid);
	return *inner;
}

/* It sleeps, so that it wakes at any instruction of a worker. One that hangs fails the run. */
static void await_steps(int worker, int steps)
{
	uint64_t deadline = cw_os_deadline(60000);

	do {
		usleep(below(100));
		CHECK(cw_os_now_ns() < deadline && !cw_load(&board->failed));
	} while (cw_load(&board->steps[worker]) < steps);
}

static void next_scope(void)
{
	uint64_t scope;

	OK(cow_scope_open(region, &scope));
	scope = cw_swap(&board->scope, scope);
	OK(scope ? cow_scope_close(region, scope) : 0);
}

static int unpublish(const struct cow_name_info *info, void *unused)
{
	(void)unused;
	if (info->kind == COW_NAME_BUFFER)
		cow_release(verified(t_lookup(region, info->name)));
	return cow_unpublish(region, info->name);
}

static void storm(const char *path, long kills, bool apart)
{
	uint64_t steps = 0, repairs;
	pid_t pids[WORKERS];

	board = t_shared(sizeof(*board));
	OK(cow_region_open(path, GIB, COW_EXCL, &region));
	OK(path ? cow_region_remove(path) : 0);
	next_scope();
	for (int i = 0; i < WORKERS; i++)
		pids[i] = start(i, apart);
	for (long killed = 0; killed < kills; killed++) {
		int i = below(WORKERS), other = below(WORKERS);

		await_steps(i, 1 + below(20));
		if (!below(16)) {
			OK(kill(pids[other], SIGSTOP));
			usleep(below(500));
			OK(kill(pids[other], SIGCONT));
		}
		t_kill(pids[i]);
		EQUAL(board->failed, 0);
		steps += cw_swap(&board->steps[i], 0);
		pids[i] = start(i, apart);
		if (!below(32))
			next_scope();
		/* The orphans of killed workers come to this process. */
		for (pid_t orphan; (orphan = waitpid(-1, NULL, WNOHANG)) > 0;)
			for (int w = 0; w < WORKERS; w++)
				CHECK(orphan != pids[w]);
	}
	for (int i = 0; i < WORKERS; i++)
		t_kill(pids[i]);
	while (wait(NULL) > 0)
		;
	EQUAL(board->failed, 0);
	OK(cow_scope_close(region, board->scope));
	OK(cow_list(region, unpublish, NULL));
	repairs = t_stat(region, COW_STAT_REPAIRS);
	t_region_done(region);
	printf("%s: %ld kills, %lu operations, %lu repairs\n",
	       apart ? "separate pid namespaces, file region" : "plain region", kills, steps,
	       repairs);
	fflush(stdout);
}

static bool can_unshare(void)
{
	bool *able = t_shared(1);
	pid_t pid;

	IN_CHILD (pid)
		*able = !unshare(CLONE_NEWPID);
	t_join(pid);
	return *able;
}

int main(int count, char **arguments)
{
	long kills = count > 1 ? strtol(arguments[1], NULL, 10) : 400;
	char path[64];

	state = count > 2 ? strtoull(arguments[2], NULL, 10) : 1;
	unsetenv("COWSHM_REGION");
	OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
	/* Pool threads would keep a worker from unsharing. */
	OK(cow_set_threads(1));
	storm(NULL, kills, false);
	if (!can_unshare()) {
		puts("1 passed, 1 skipped: pid namespaces need CAP_SYS_ADMIN");
		return 0;
	}
	snprintf(path, sizeof(path), "/dev/shm/cowshm-storm-%d", getpid());
	storm(path, kills / 4, true);
	puts("2 passed, 0 failed");
	return 0;
}
