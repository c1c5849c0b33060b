/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Locks between processes that may die, or be stopped.
 *
 * A lock word names its owner by member id. Ids are never reused and death is final, so a waiter
 * that finds the owner dead can swap the word for its own without fear that it changed hands in
 * between. It then finds the guarded structures as the owner left them, at any instruction.
 *
 * A stopped owner will go on, so its lock cannot be taken away. Every wait therefore has an end,
 * and every caller a way to do without: it fails and changes nothing, or leaves the work to others.
 */
#include <endian.h>
#include <pthread.h>

#include "region/internal.h"

/* About as long as the longest common critical section. */
#define SPINS 200
/* Nothing wakes a sleeper when the owner dies. This bounds the delay. */
#define LOCK_POLL_MS 10
/* An owner that has only lost its turn is usually back within this. */
#define BRIEF_NS (10 * CW_MS)
#define PAUSE_NS UINT64_C(50000)
/* A member that cannot tell whether the owner lives gives up, since nobody else may be left. */
#define BLIND_NS (500 * CW_MS)

uint32_t cw_stalled_threads;

/* One wait for a lock. */
struct wait {
	uint64_t *word;
	int (*take)(struct cw_region *r, struct wait *wait, uint64_t deadline);
	bool (*instead)(struct cw_region *r, void *arg);
	void *arg;
	uint64_t culprit; /* the member that was last seen in the way */
	const char *doing;
};

static uint32_t *low_half(uint64_t *word)
{
	return (uint32_t *)word + (BYTE_ORDER == BIG_ENDIAN);
}

static bool spin_for(struct cw_region *r, uint64_t *word)
{
	for (int spin = 0; spin < SPINS; spin++) {
		if (!cw_load(word) && cw_mutex_try(r, word))
			return true;
		cw_relax();
	}
	return false;
}

static int take_word(struct cw_region *r, struct wait *wait, uint64_t deadline)
{
	for (;;) {
		uint64_t seen = cw_load(wait->word);
		int alive =
			seen && seen >> 1 != r->self.id ? cw_member_state(r, seen >> 1) : !!seen;
		int err;

		if (!alive) {
			/* Others may be asleep still, so the next unlock has to wake one. */
			if (cw_cas(wait->word, &seen, r->self.id << 1 | 1))
				return seen ? CW_ORPHANED : 0;
			continue;
		}
		if (!(seen & 1) && !cw_cas(wait->word, &seen, seen | 1))
			continue;
		wait->culprit = seen >> 1;
		wait->doing = "holds the lock";
		err = cw_os_futex_wait(low_half(wait->word), seen | 1, LOCK_POLL_MS, deadline);
		if (err == -ETIMEDOUT)
			return alive < 0 ? alive : err;
		if (err && cw_timeout_interruptible())
			return err;
	}
}

static uint64_t briefly(void)
{
	uint64_t now = cw_os_now_ns();

	/* A call whose time has gone on its own work does not fail at the first contention. */
	return MAX(MIN(now + BRIEF_NS, cw_timeout_for_member()), now + 2 * CW_MS);
}

/* Go on with a wait whose brief part gave @err. */
static int persist(struct cw_region *r, struct wait *wait, int err, uint64_t deadline)
{
	uint64_t now = cw_os_now_ns(), blind_since = now;
	uint64_t pause = wait->instead ? PAUSE_NS : BRIEF_NS;

	cw_add(&cw_stalled_threads, 1);
	for (; err < 0 && err != -EINTR; pause = MIN(2 * pause, BRIEF_NS), now = cw_os_now_ns()) {
		if (wait->instead && wait->instead(r, wait->arg)) {
			err = 1;
			break;
		}
		if (err == -ETIMEDOUT)
			blind_since = now;
		if (now >= deadline || now - blind_since >= BLIND_NS)
			break;
		err = wait->take(r, wait, MIN(now + pause, deadline));
	}
	cw_sub(&cw_stalled_threads, 1);
	return err < 0 ? cw_blame(r, err, wait->culprit, wait->doing) : err;
}

int cw_mutex_contend(struct cw_region *r, uint64_t *word, enum cw_patience patience)
{
	struct wait wait = { word, take_word };
	uint64_t deadline;
	int err, cancel_state;

	if (spin_for(r, word))
		return 0;
	/* The callers may be with fork allowed, and asking after a member opens files. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	deadline = cw_timeout_for_member();
	err = take_word(r, &wait, briefly());
	if (err < 0 && patience == CW_PATIENTLY)
		err = persist(r, &wait, err, deadline);
	pthread_setcancelstate(cancel_state, NULL);
	return err;
}

void cw_mutex_wake(uint64_t *word)
{
	cw_os_futex_wake(low_half(word), 1);
}

/* With the lock's word taken: do what has been waiting for that. */
static int enter(struct cw_region *r, struct wait *wait)
{
	struct cw_header *header = r->header;
	bool frozen = cw_load(&header->frozen);
	int err;

	if (cw_unlikely(frozen) && (err = cw_sections_close(r, &wait->culprit))) {
		wait->doing = "holds up a repair";
		cw_mutex_unlock(&header->lock);
		return err;
	}
	cw_store(&header->epoch, header->epoch + 1);
	CW_POINT("lock.taken");
	if (cw_unlikely(frozen))
		cw_repair(r);
	if (cw_unlikely(cw_load(&header->any_dropped)))
		cw_drop_left_behind(r);
	return 0;
}

static int take_region(struct cw_region *r, struct wait *wait, uint64_t deadline)
{
	for (;;) {
		int err = take_word(r, wait, deadline);

		if (err == CW_ORPHANED)
			cw_freeze(r);
		if (err < 0 || !(err = enter(r, wait)))
			return err;
		if (cw_os_now_ns() >= deadline)
			return err == -EBUSY ? -ETIMEDOUT : err;
		cw_os_pause(4 * PAUSE_NS);
	}
}

/* An owner that has outlasted one brief wait gets no second one. */
static int lock(struct cw_region *r, enum cw_patience patience, struct wait *wait)
{
	uint64_t deadline, epoch = cw_load(&r->header->epoch);
	bool stuck = cw_load(&r->stuck_epoch) == epoch + 1;
	int err;

	if (!stuck && spin_for(r, wait->word) && !enter(r, wait))
		return 0;
	deadline = cw_timeout_for_member();
	err = take_region(r, wait, stuck ? 0 : briefly());
	if (!err)
		return 0;
	if (err != -EINTR)
		cw_store(&r->stuck_epoch, epoch + 1);
	return patience == CW_PATIENTLY ? persist(r, wait, err, deadline) : err;
}

int cw_lock(struct cw_region *r, enum cw_patience patience)
{
	return lock(r, patience, &(struct wait){ &r->header->lock, take_region });
}

int cw_lock_or(struct cw_region *r, bool (*instead)(struct cw_region *r, void *arg), void *arg)
{
	return lock(r, CW_PATIENTLY, &(struct wait){ &r->header->lock, take_region, instead, arg });
}

void cw_unlock(struct cw_region *r)
{
	cw_mutex_unlock(&r->header->lock);
	CW_POINT("lock.released");
}

/* Tokens that no epoch equals. */
#define OWN_LOCK UINT64_MAX
#define LOCKED (UINT64_MAX - 1)

uint64_t cw_observe(struct cw_region *r)
{
	uint64_t epoch;

	if (r->self.id && !cw_lock(r, CW_BRIEFLY))
		return OWN_LOCK;
	/* Both pair with the unlock of the last writer. */
	epoch = cw_acquire(&r->header->epoch);
	cw_guess_begin();
	return cw_acquire(&r->header->lock) || epoch >= LOCKED ? LOCKED : epoch;
}

bool cw_observed(struct cw_region *r, uint64_t token)
{
	if (token == OWN_LOCK) {
		cw_unlock(r);
		return true;
	}
	/* Pairs with the swap that takes the lock: whoever changed what was read shows below. */
	cw_guess_end();
	return !cw_acquire(&r->header->lock) && cw_load(&r->header->epoch) == token;
}
