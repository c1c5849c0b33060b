/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Workers use everything at once while they are killed, stopped and continued at random.
 *
 *   storm [KILLS [SEED]]
 *
 * It runs in a plain region, and then with each worker in a pid namespace of its own; it exits with
 * 77 if that is not allowed.
 *
 * Every page of every buffer vouches for itself, and a buffer's first page for the versions of all
 * the others. A wrong byte, a worker that gets nowhere, a broken invariant or a leak fails the run.
 * So does a call with a timeout that sleeps 50 ms longer, or that waits for a stopped worker.
 */
#include <fcntl.h>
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

/* At the start of each page, which is otherwise made from the seed. */
struct stamp {
	uint64_t seed, sum;
};

static struct board {
	int steps[WORKERS];
	int calls[WORKERS]; /* with a timeout: begun and ended, so odd while it is in one */
	int stops[WORKERS]; /* likewise */
	int blamed, failed;
	uint64_t published[WORKERS]; /* tries, by the workers that have had each place */
	uint64_t scope;
	cow_ticket tickets[TICKETS];
} * board;

static cow_region *region;
static cow_queue *queue;
static cow_topic *topic;
static cow_subscription *subscription;
static cow_buf *slots[SLOTS];
static uint64_t state;
static int me;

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

/*
 * The time that this thread has neither run nor waited for a processor, since some instant. Where
 * the kernel does not tell, only the bytes are judged, and no timeout.
 */
static int64_t slept_ns(void)
{
	int fd = open("/proc/thread-self/schedstat", O_RDONLY);
	char text[64] = "", *rest;
	int64_t ran;

	if (fd < 0 && errno == ENOENT)
		return 0;
	CHECK(read(fd, text, sizeof(text) - 1) > 0);
	close(fd);
	ran = strtoll(text, &rest, 10);
	return cw_os_now_ns() - ran - strtoll(rest, NULL, 10);
}

struct watch {
	int timeout_ms, stops;
	int64_t slept;
};

static struct watch watch_begin(void)
{
	struct watch watch = { below(8) ? 0 : below(4), cw_acquire(&board->stops[me]) };
	int64_t first = slept_ns(), second = slept_ns();

	/* A turn lost inside one reading shows as sleep in that one alone. */
	watch.slept = MAX(first, second);
	t_post(&board->calls[me]);
	return watch;
}

/* Gives whether the call succeeded. */
static bool watch_end(struct watch watch, int err)
{
	int64_t first = slept_ns(), second = slept_ns();

	t_post(&board->calls[me]);
	CHECK(!err || err == -ETIMEDOUT);
	if (err && t_error_says("pid "))
		t_post(&board->blamed);
	if (watch.stops % 2 == 0 && watch.stops == cw_acquire(&board->stops[me]))
		CHECK(MIN(first, second) - watch.slept <= (int64_t)CW_MS * (watch.timeout_ms + 50));
	return !err;
}

/* Make @call, which may use timeout_ms, under the watchdog. */
#define WATCHED(call)                               \
	({                                          \
		struct watch watch = watch_begin(); \
		int timeout_ms = watch.timeout_ms;  \
                                                    \
		watch_end(watch, call);             \
	})

static void allocate(void)
{
	size_t size = below(2) ? 64 * (1 + below(300)) : PAGE * (16 + below(below(100) ? 24 : 600));
	cow_buf *buf;
	char *data;

	if (!WATCHED(cow_alloc_wait(region, size, COW_ZERO, timeout_ms, &buf)))
		return;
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

static int create(cow_region *in, void *offer, cow_buf **out)
{
	(void)in;
	*out = cw_swap((cow_buf **)offer, NULL);
	return 0;
}

static void use_names(cow_buf *buf)
{
	char name[] = { 'a' + below(4), '\0' };
	cow_buf *got, *offer;

	if (below(2)) {
		OK(cow_publish(buf, name));
	} else if (!below(8)) {
		cow_unpublish(region, name);
	} else if (below(4)) {
		if (WATCHED(cow_lookup_newer(region, name, &(uint64_t){ 0 }, timeout_ms, &got)))
			keep(got);
	} else {
		offer = t_clone(buf);
		if (WATCHED(cow_lookup_or_create(region, name, create, &offer, timeout_ms, &got)))
			keep(got);
		cow_release(offer);
	}
}

/* As a tensor it travels in a view. */
static void describe(cow_buf *buf)
{
	struct cow_layout layout;

	OK(cow_layout_init(&layout, COW_UINT8, (int64_t[]){ cow_size(buf) }, 1));
	OK(cow_tensor_describe(buf, &layout));
}

static void use_queue(cow_buf **slot)
{
	cow_buf *got;
	uint64_t tag;

	if (below(2)) {
		if (!below(3))
			describe(*slot);
		if (WATCHED(cow_queue_push(queue, *slot, cow_size(*slot), timeout_ms)))
			*slot = NULL;
	} else if (WATCHED(cow_queue_pop(queue, timeout_ms, &got, &tag))) {
		EQUAL(cow_size(got), tag);
		keep(got);
	}
}

/* A tag says who published the item, its number with that one, and its size. */
static void publish(cow_buf **slot)
{
	uint64_t tag = (++board->published[me] * WORKERS + me) << 24 | cow_size(*slot);

	if (!below(3))
		describe(*slot);
	if (WATCHED(cow_topic_publish(topic, *slot, tag, timeout_ms)))
		*slot = NULL;
}

static void use_topic(cow_buf **slot)
{
	static uint64_t latest[WORKERS];
	struct cow_subscription_info info;
	cow_buf *got;
	uint64_t tag;

	if (!subscription || !below(32)) {
		size_t depth = 1 + below(8);

		cow_subscription_close(subscription);
		memset(latest, 0, sizeof(latest));
		OK(cow_subscribe(topic, depth, below(3) ? COW_DROP_OLDEST : COW_WAIT, below(depth),
				 &subscription));
		OK(cow_topic_set_history(topic, below(2) ? 0 : below(9)));
	} else if (!below(3)) {
		publish(slot);
	} else if (WATCHED(cow_subscription_receive(subscription, timeout_ms, &got, &tag))) {
		EQUAL(cow_size(got), tag % (1 << 24));
		CHECK(tag > latest[(tag >> 24) % WORKERS]);
		latest[(tag >> 24) % WORKERS] = tag;
		OK(cow_subscription_stat(subscription, &info));
		CHECK(info.overflow == COW_DROP_OLDEST || !info.dropped);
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
	size_t choice = below(250);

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
	else if (choice < 248)
		use_topic(slot);
	else if (choice < 249)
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
	me = index;
	signal(SIGABRT, report_failure);
	signal(SIGSEGV, report_failure);
	signal(SIGBUS, report_failure);
	/* Below the killer, which would otherwise wait for a turn. */
	CHECK(!sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){ 0 }) || errno == EINVAL);
	OK(cow_queue_open(region, "queue", 8, COW_PRODUCER | COW_CONSUMER, &queue));
	OK(cow_topic_open(region, "topic", 8, COW_PUBLISHER, &topic));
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

/* Keep a worker stopped until the others are out of the calls with a timeout that they are in. */
static void stop_for_a_while(int worker, pid_t pid)
{
	uint64_t deadline = cw_os_deadline(60000);
	int calls[WORKERS];

	__atomic_or_fetch(&board->stops[worker], 1, __ATOMIC_SEQ_CST);
	OK(kill(pid, SIGSTOP));
	usleep(below(3000));
	for (int i = 0; i < WORKERS; i++)
		calls[i] = cw_acquire(&board->calls[i]);
	for (int i = 0; i < WORKERS; i++) {
		while (i != worker && calls[i] % 2 && calls[i] == cw_acquire(&board->calls[i])) {
			usleep(200);
			CHECK(cw_os_now_ns() < deadline && !cw_load(&board->failed));
		}
	}
}

static void resume(int worker, pid_t pid)
{
	OK(kill(pid, SIGCONT));
	t_post(&board->stops[worker]);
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
	uint64_t steps = 0, stops = 0, repairs;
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
		if (!below(4)) {
			stop_for_a_while(other, pids[other]);
			resume(other, pids[other]);
			stops++;
		}
		/* Some die while another is stopped, which may hold up their repair. */
		if (i != other && !below(8)) {
			stop_for_a_while(other, pids[other]);
			t_kill(pids[i]);
			board->calls[i] = 0;
			stop_for_a_while(other, pids[other]);
			resume(other, pids[other]);
			stops++;
		} else {
			t_kill(pids[i]);
			board->calls[i] = 0;
		}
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
	printf("%s: %ld kills, %lu stops, %lu operations, %d timeouts with a pid, %lu repairs\n",
	       apart ? "separate pid namespaces, file region" : "plain region", kills, stops, steps,
	       board->blamed, repairs);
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
		return 77;
	}
	snprintf(path, sizeof(path), "/dev/shm/cowshm-storm-%d", getpid());
	storm(path, kills / 4, true);
	puts("2 passed, 0 failed");
	return 0;
}
