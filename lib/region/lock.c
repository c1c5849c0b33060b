/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Locks and events between processes that may die.
 *
 * A lock word names its owner by member id. Ids are never reused and death is final, so a waiter
 * that finds the owner dead can swap the word for its own without fear that it changed hands in
 * between. It then finds the guarded structures as the owner left them, at any instruction.
 */
#include <endian.h>

#include "region/internal.h"

/* About as long as the longest common critical section. */
#define SPINS 200
/* Nothing wakes a sleeper when the owner dies, or when a waker does. These bound the delay. */
#define LOCK_POLL_MS 10
#define EVENT_POLL_MS 50

static uint32_t *low_half(uint64_t *word)
{
	return (uint32_t *)word + (BYTE_ORDER == BIG_ENDIAN);
}

bool cw_mutex_contend(struct cw_region *r, uint64_t *word)
{
	const uint64_t mine = r->seat.id << 1;
	uint64_t seen;

	for (int spin = 0; spin < SPINS; spin++) {
		seen = cw_load(word);
		if (!seen && cw_cas(word, &seen, mine))
			return false;
		cw_relax();
	}
	for (;;) {
		bool orphaned;

		seen = cw_load(word);
		orphaned = seen && seen >> 1 != r->seat.id && !cw_member_alive(r, seen >> 1);
		if (!seen || orphaned) {
			/* Others may be asleep still, so the next unlock has to wake one. */
			if (cw_cas(word, &seen, mine | 1))
				return orphaned;
		} else if (seen & 1 || cw_cas(word, &seen, seen | 1)) {
			cw_os_futex_wait(low_half(word), seen | 1, LOCK_POLL_MS, UINT64_MAX);
		}
	}
}

void cw_mutex_wake(uint64_t *word)
{
	cw_os_futex_wake(low_half(word), 1);
}

void cw_lock(struct cw_region *r)
{
	struct cw_header *header = r->header;
	bool orphaned = cw_mutex_lock(r, &header->lock);

	cw_store(&header->epoch, header->epoch + 1);
	CW_POINT("lock.taken");
	if (cw_unlikely(orphaned))
		cw_repair(r);
}

void cw_unlock(struct cw_region *r)
{
	cw_mutex_unlock(&r->header->lock);
	CW_POINT("lock.released");
}

uint64_t cw_observe(struct cw_region *r)
{
	uint64_t epoch;

	if (r->seat.id) {
		cw_lock(r);
		return 0;
	}
	/* Both pair with the unlock of the last writer. No epoch equals the one for "locked". */
	epoch = cw_acquire(&r->header->epoch);
	return cw_acquire(&r->header->lock) ? ~epoch : epoch;
}

bool cw_observed(struct cw_region *r, uint64_t token)
{
	if (r->seat.id) {
		cw_unlock(r);
		return true;
	}
#ifndef __SANITIZE_THREAD__
	/* Pairs with the swap in cw_lock(): whoever changed what was read shows below. */
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
#endif
	return !cw_acquire(&r->header->lock) && cw_load(&r->header->epoch) == token;
}

uint32_t cw_event_arm(struct cw_event *event)
{
	/* Pairs with the waker's barrier: it sees this bit, or the sleeper sees its change. */
	return __atomic_or_fetch(&event->word, 1, __ATOMIC_SEQ_CST);
}

int cw_event_sleep(struct cw_event *event, uint32_t armed, uint64_t deadline)
{
	return cw_os_futex_wait(&event->word, armed, EVENT_POLL_MS, deadline);
}

void cw_event_wake(struct cw_event *event)
{
	uint32_t seen = cw_load(&event->word);

	/* If the swap fails, another waker has done it. */
	if (seen & 1 && cw_cas(&event->word, &seen, seen + 1))
		cw_os_futex_wake(&event->word, INT_MAX);
}
