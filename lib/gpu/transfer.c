/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Transfers, and letting go of their buffers. Functions in a stream never run after an error, so
 * events are polled instead. A thread does that for the transfers that nobody waits on: otherwise a
 * consumer's last batches would stay held while it waits for a producer who needs their memory.
 */
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "buffer/alias.h"
#include "gpu/job.h"
#include "gpu/ranges.h"
#include "os/memory.h"

#define POLL_US 1000

/* A hold for all streams records its event only once no graph is being captured. */
enum marking {
	MARKED,
	PUT_OFF,
	BEING_MARKED,
};

struct cow_transfer {
	struct cw_device *device;
	CUstream stream; /* only to compare: it may have been destroyed */
	CUevent event;
	char plan[CW_PLAN_TEXT];
	/* The rest under the lock. It is in the list while it holds a buffer. */
	cow_buf *held;
	struct cw_alias *alias;
	enum marking marking; /* also read without the lock */
	bool wanted;	      /* the caller has a handle */
	cow_transfer *next, **link;
};

/* The lock is taken with fork blocked, so no fork finds it locked. */
static struct {
	pthread_mutex_t lock;
	cow_transfer *first, **end; /* oldest first */
	bool polling, awake, exiting;
	sem_t work;
} holding = { PTHREAD_MUTEX_INITIALIZER, NULL, &holding.first };

/*
 * Changing the list takes this too, and reading it either. Releasing a buffer under the other lock
 * can end registrations, so whoever is changing those can only take this one.
 */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
/* Under that: the jobs that hold a buffer and are queueing, so that they have no transfer yet. */
static struct cw_job *running;

static void lock(void)
{
	cw_fork_block();
	pthread_mutex_lock(&holding.lock);
}

static void unlock(void)
{
	pthread_mutex_unlock(&holding.lock);
	cw_fork_unblock();
}

static CUresult ask(const cow_transfer *transfer, CUresult (*question)(CUevent event))
{
	struct cw_visit visit;
	bool visiting = !cw_visit_device(&visit, transfer->device);
	CUresult result = question(transfer->event);

	if (visiting)
		cw_visit_end(&visit);
	return result;
}

/* Locked. */
static void free_if_unused(cow_transfer *transfer)
{
	if (transfer->wanted || transfer->held)
		return;
	ask(transfer, cw_cuda.cuEventDestroy);
	free(transfer);
}

/* Locked. An error ends a transfer as success does: its context has no DMA left. */
static void let_go(cow_transfer *transfer)
{
	if (!transfer->held)
		return;
	pthread_mutex_lock(&list_lock);
	*transfer->link = transfer->next;
	*(transfer->next ? &transfer->next->link : &holding.end) = transfer->link;
	pthread_mutex_unlock(&list_lock);
	cw_alias_put(transfer->alias);
	cow_release(transfer->held);
	transfer->held = NULL;
}

void cw_job_announce(struct cw_job *job)
{
	if (!job->held || job->alias)
		return;
	pthread_mutex_lock(&list_lock);
	job->next = running;
	running = job;
	pthread_mutex_unlock(&list_lock);
	job->announced = true;
}

void cw_job_retract(struct cw_job *job)
{
	struct cw_job **link = &running;

	if (!job->announced)
		return;
	pthread_mutex_lock(&list_lock);
	while (*link != job)
		link = &(*link)->next;
	*link = job->next;
	pthread_mutex_unlock(&list_lock);
	job->announced = false;
}

static bool lies_on(const cow_buf *held, struct cw_pages pages)
{
	struct cw_pages extents[CW_EXTENTS_MAX];
	bool found = false;

	for (unsigned i = cw_extents_of(held, extents); i--;)
		found |= extents[i].start < pages.end && pages.start < extents[i].end;
	return found;
}

bool cw_transfers_hold(struct cw_pages pages)
{
	bool found = false;

	pthread_mutex_lock(&list_lock);
	for (const struct cw_job *job = running; job && !found; job = job->next)
		found = lies_on(job->held, pages);
	for (cow_transfer *transfer = holding.first; transfer && !found; transfer = transfer->next)
		found = !transfer->alias && lies_on(transfer->held, pages);
	pthread_mutex_unlock(&list_lock);
	return found;
}

/* Pairs with the release in cw_transfers_mark(). */
static CUresult ask_if_marked(const cow_transfer *transfer, CUresult (*question)(CUevent event))
{
	return cw_acquire(&transfer->marking) == MARKED ? ask(transfer, question) :
							  CUDA_ERROR_NOT_READY;
}

/* Unlocked while it marks, since an old driver waits there. Only a marked one leaves the list. */
void cw_transfers_mark(void)
{
	if (cw_cuda_unforked())
		return;
	lock();
	for (cow_transfer *transfer = holding.first; transfer && !holding.exiting;
	     transfer = transfer->next) {
		struct cw_visit visit;
		int err;

		if (transfer->marking != PUT_OFF)
			continue;
		cw_store(&transfer->marking, BEING_MARKED);
		unlock();
		err = cw_visit_device(&visit, transfer->device);
		if (!err) {
			err = cw_visit_mark_all(&visit, transfer->event);
			cw_visit_end(&visit);
		}
		lock();
		cw_release(&transfer->marking, err ? PUT_OFF : MARKED);
	}
	unlock();
}

bool cw_transfers_reap(void)
{
	const cow_transfer *stuck = NULL;
	bool left;

	if (cw_cuda_unforked())
		return false;
	lock();
	for (cow_transfer *transfer = holding.first, *next; transfer && !holding.exiting;
	     transfer = next) {
		next = transfer->next;
		/* A stream works in order. */
		if (stuck && stuck->device == transfer->device && stuck->stream == transfer->stream)
			continue;
		if (ask_if_marked(transfer, cw_cuda.cuEventQuery) == CUDA_ERROR_NOT_READY) {
			stuck = transfer;
			continue;
		}
		let_go(transfer);
		free_if_unused(transfer);
	}
	left = holding.first && !holding.exiting;
	holding.awake &= left;
	unlock();
	return left;
}

static void *poll_for_ever(void *unused)
{
	for (;;) {
		sem_wait(&holding.work);
		do {
			usleep(POLL_US);
			cw_transfers_mark();
		} while (cw_transfers_reap());
	}
	return unused;
}

/* Registered after the driver's own handler, so the thread is out of CUDA before that runs. */
static void stop_polling(void)
{
	if (cw_cuda_unforked())
		return;
	pthread_mutex_lock(&holding.lock);
	holding.exiting = true;
	pthread_mutex_unlock(&holding.lock);
}

/* Locked. */
static int start_polling(void)
{
	sigset_t all, before;
	pthread_t thread;
	int err;

	if (holding.polling)
		return 0;
	sem_init(&holding.work, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = cw_fault(EAGAIN) ? EAGAIN : pthread_create(&thread, NULL, poll_for_ever, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (err)
		return cw_fail(ENOMEM, "no thread can be started to watch it");
	pthread_setname_np(thread, "cowshm-gpu");
	pthread_detach(thread);
	atexit(stop_polling);
	holding.polling = true;
	return 0;
}

static int enlist(cow_transfer *transfer, struct cw_job *job)
{
	int err;

	lock();
	err = start_polling();
	if (!err) {
		if (!holding.awake)
			sem_post(&holding.work);
		holding.awake = true;
		pthread_mutex_lock(&list_lock);
		transfer->link = holding.end;
		*holding.end = transfer;
		holding.end = &transfer->next;
		pthread_mutex_unlock(&list_lock);
		/* Before the unlock, after which the buffer may be let go. */
		cw_job_retract(job);
	}
	unlock();
	return err;
}

static int record(const struct cw_visit *visit, cow_transfer *transfer)
{
	int err;

	if (visit->stream != COW_GPU_ALL_STREAMS)
		return CU(cuEventRecord, transfer->event, visit->stream);
	err = cw_visit_mark_all(visit, transfer->event);
	transfer->marking = err == -EBUSY && transfer->held ? PUT_OFF : MARKED;
	return err == -EBUSY ? 0 : err;
}

static int create(struct cw_job *job, cow_transfer **out)
{
	cow_transfer *transfer = cw_os_calloc(1, sizeof(*transfer));
	int err = transfer ? CU(cuEventCreate, &transfer->event, CU_EVENT_DISABLE_TIMING) : -ENOMEM;

	if (err) {
		free(transfer);
		return err;
	}
	transfer->device = job->visit.device;
	transfer->stream = job->visit.stream;
	transfer->held = job->held;
	transfer->alias = job->alias;
	transfer->wanted = out;
	if (out && job->order.dtype[0])
		cw_plan_print(&job->order, transfer->plan, sizeof(transfer->plan));
	err = record(&job->visit, transfer);
	if (err || (job->held && (err = enlist(transfer, job)))) {
		cw_cuda.cuEventDestroy(transfer->event);
		free(transfer);
	} else if (out) {
		*out = transfer;
	}
	return err;
}

int cw_job_finish(struct cw_job *job, int err, const char *verb, cow_transfer **out)
{
	if (!err && (out || job->held))
		err = create(job, out);
	if (err) {
		char detail[512];

		snprintf(detail, sizeof(detail), "%s", cow_last_error());
		/* Part of it may be queued, and nothing else would keep the host's memory. */
		if (job->visit.stream == COW_GPU_ALL_STREAMS)
			cw_visit_drain(&job->visit, UINT64_MAX);
		else if (err != -EFAULT)
			cw_cuda.cuStreamSynchronize(job->visit.stream);
		cw_job_let_go(job);
		err = cw_fail(-err, "%s: %s", verb, detail);
	}
	cw_visit_end(&job->visit);
	return err;
}

int cow_transfer_wait(cow_transfer *transfer, int timeout_ms)
{
	uint64_t deadline = cw_os_deadline(timeout_ms);
	int err = transfer ? cw_cuda_unforked() : cw_fail(EINVAL, "wait: the transfer is NULL");
	unsigned turns = 0;
	CUresult result;

	if (err)
		return err;
	while ((result = ask_if_marked(transfer, timeout_ms < 0 ? cw_cuda.cuEventSynchronize :
								  cw_cuda.cuEventQuery)) ==
	       CUDA_ERROR_NOT_READY) {
		if (cw_os_now_ns() >= deadline)
			return cw_fail(ETIMEDOUT, "wait: the transfer has not ended after %d ms",
				       timeout_ms);
		cw_os_backoff(&turns);
	}
	lock();
	let_go(transfer);
	unlock();
	return cw_cuda_check("the transfer, or work before it, failed", result);
}

const char *cow_transfer_plan(const cow_transfer *transfer)
{
	return transfer ? transfer->plan : "";
}

void cow_transfer_release(cow_transfer *transfer)
{
	if (!transfer || cw_cuda_unforked())
		return;
	lock();
	transfer->wanted = false;
	free_if_unused(transfer);
	unlock();
}
