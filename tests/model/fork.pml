/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * fork (lib/share/fork.c) over lockfree.pml. One thread of the parent forks, which may fail, while
 * a second writes to the only handle, releases it, or moves its hold to a queue, whose consumer
 * writes. A third member reaps. The child's bytes never change, whoever dies, and nothing leaks.
 */
#define MEMBERS 4
#define DEATHS 2
#include "lockfree.pml"

#define CHILD_TAKES_ITS_HOLD (bug == 5) /* after the fork, instead of the parent before it */
#define MOVES_BEFORE_FORGETTING (bug == 6) /* the hold is the queue's while the handle exists */

#define PARENT 1
#define FORKED 2
#define CONSUMER 3
#define THE_BUFFER 1
#define THE_HOLD 1

/* The parent's. */
bit shard_locked, has_handle = 1, lazy;
/* Until the fork, the child's byte is locked through the parent's address space. */
bit forked, anchored;

#define FORKED_LIVES (forked -> alive[FORKED] : anchored && alive[PARENT])
/* Nobody may write in place, or free the buffer, while this holds. */
#define CHILD_READS (forked && alive[FORKED] && inherited)

bit inherited;

ALWAYS(child_has_bytes, !CHILD_READS || kind[THE_BUFFER] == BUFFER)

proctype forker()
{
	byte me = PARENT;
	bit inside;
	REGION_LOCALS;

	AWAIT(!shard_locked, shard_locked = 1; lazy = 1; inherited = has_handle; anchored = 1);
	STEP(joined[FORKED] = 1);
	if
	:: inherited && !CHILD_TAKES_ITS_HOLD -> hold_share(THE_BUFFER, MEMBER(FORKED))
	:: else
	fi;
	if
	:: STEP(forked = 1; h = 0)
	:: h = 0
	fi;
	STEP(anchored = 0; shard_locked = 0);
died:
	atomic { running--; inside = 0; FORGET_LOCALS }
}

proctype user(byte me)
{
	REGION_LOCALS;

	if
	:: me == PARENT ->
		/* cow_mutable_data(), and a store before the next fork. */
		AWAIT(!shard_locked, assert((lazy && !SOLE(THE_HOLD)) || !CHILD_READS));
		if
		:: AWAIT(!shard_locked, shard_locked = 1; has_handle = 0)
		:: STEP(owner[THE_HOLD] = (MOVES_BEFORE_FORGETTING -> LASTING : MEMBER(me)));
			AWAIT(!shard_locked, has_handle = 0);
			STEP(if :: !MOVES_BEFORE_FORGETTING -> owner[THE_HOLD] = LASTING :: else fi);
			goto died
		fi
	:: me == CONSUMER ->
		STEP(if :: owner[THE_HOLD] == LASTING -> owner[THE_HOLD] = MEMBER(me) :: else fi);
		if
		:: owner[THE_HOLD] == MEMBER(me) -> STEP(assert(!SOLE(THE_HOLD) || !CHILD_READS))
		:: else -> goto died
		fi
	fi;
	enter();
	h = THE_HOLD;
	erase();
	destroy_all();
	STEP(lock = 0; shard_locked = shard_locked && me != PARENT);
died:
	atomic { running--; FORGET_LOCALS }
}

proctype child()
{
	byte me = FORKED;

	AWAIT(forked || running == 1, inherited = 0);
died:
	atomic { alive[me] = 0; running-- }
}

/* The consumer's second thread. */
proctype reaper()
{
	byte me = CONSUMER, id;
	REGION_LOCALS;

	do
	:: atomic {
		if
		:: joined[PARENT] && !alive[PARENT] -> id = PARENT
		:: joined[FORKED] && !FORKED_LIVES -> id = FORKED
		:: break
		fi
	   };
	   enter();
	   evict(id);
	   STEP(lock = 0; id = 0)
	od;
died:
	atomic { running--; id = 0; FORGET_LOCALS }
}

init
{
	atomic {
		begin();
		joined[PARENT] = 1; joined[CONSUMER] = 1; running = 5;
		GIVEN(THE_HOLD, THE_BUFFER, BUFFER, MEMBER(PARENT));
		run checker(); run child_has_bytes(); run survivor();
		run forker(); run user(PARENT); run user(CONSUMER); run child(); run reaper()
	}
}
