/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A claimable node, as in lib/sync/claim.c. Three members claim, deliver, look for dead claimers
 * and restart the node once. Whenever the lock is free the counts are those of the inputs; the node
 * is never ready early; only the claims of the dead are counted dead; one caller at most sees the
 * node become ready; and a waiter does not hang on the dead.
 */
#define MEMBERS 4
#define DEATHS 2
#include "common.pml"

#define COUNTS_BEFORE_MARKING (bug == 1)
#define TRUSTS_AN_OLD_CLAIM (bug == 2) /* it is not read again under the lock */
#define RESTARTS_UNANNOUNCED (bug == 3) /* inputs are reopened before the restart is recorded */

#define INPUTS 2
#define OPEN 0
#define DELIVERED 8
#define DEAD 9
/* Else a claimer. */
#define CLAIMED(i) (input[i] && input[i] < DELIVERED)
#define ABANDONED(i) (CLAIMED(i) && !alive[input[i]])

byte lock, input[INPUTS];
byte pending = INPUTS, dead; /* one word */
bit restart;
/* For checking only. */
bit restarted, saw_ready;

#define UNCOUNTED ((input[0] < DELIVERED) + (input[1] < DELIVERED))
#define BURIED ((input[0] == DEAD) + (input[1] == DEAD))

ALWAYS(counts_follow_inputs, (restart || pending >= UNCOUNTED) &&
	(lock || (pending == UNCOUNTED && dead == BURIED)))

inline finish_restart()
{
	STEP(input[0] = OPEN);
	STEP(input[1] = OPEN);
	STEP(pending = INPUTS; dead = 0; saw_ready = 0);
	STEP(restart = 0)
}

inline lock_node()
{
	LOCK(lock, orphaned);
	if
	:: restart -> finish_restart()
	:: else
	fi;
	STEP(was_pending = pending != 0;
	     if :: orphaned && pending -> pending = UNCOUNTED; dead = BURIED :: else fi;
	     orphaned = 0)
}

inline unlock_node()
{
	STEP(if :: was_pending && !pending -> assert(!saw_ready); saw_ready = 1 :: else fi;
	     was_pending = 0; lock = 0; which = 0; seen = 0)
}

inline count_input(verdict)
{
	STEP(assert(pending);
	     if :: COUNTS_BEFORE_MARKING -> pending-- :: else -> input[which] = verdict fi);
	STEP(input[which] = verdict; pending = pending - !COUNTS_BEFORE_MARKING;
	     dead = dead + (verdict == DEAD))
}

byte running = 3;

/* Two are workers, and the third only waits and restarts. The last two look for the dead. */
proctype member(byte me)
{
	byte which, seen;
	bit orphaned, was_pending;

	do
	:: atomic {
		if
		:: me != 1 && ABANDONED(0) -> seen = input[0]
		:: me != 1 && ABANDONED(1) -> seen = input[1]; which = 1
		:: skip
		:: goto died
		fi
	   };
	   lock_node();
	   atomic { if :: !seen && me != 3 -> which = 1 :: skip fi };
	   if
	   :: !seen && me != 3 && input[which] == OPEN -> STEP(input[which] = me)
	   :: !seen && me != 3 && (input[which] == OPEN || input[which] == me) ->
		count_input(DELIVERED)
	   :: seen && (input[which] == seen || TRUSTS_AN_OLD_CLAIM) ->
		assert(ABANDONED(which));
		count_input(DEAD)
	   :: !seen && me == 3 && !restarted && (!CLAIMED(0) || ABANDONED(0)) &&
	      (!CLAIMED(1) || ABANDONED(1)) ->
		STEP(restarted = 1; if :: RESTARTS_UNANNOUNCED -> input[0] = OPEN :: else fi);
		STEP(restart = 1);
		finish_restart()
	   :: else
	   fi;
	   unlock_node()
	od;
died:
	atomic {
		alive[me] = 0; running--; which = 0; seen = 0; orphaned = 0; was_pending = 0
	}
}

/* cw_claims_settle(), when all others have gone: only open inputs are still pending. */
proctype survivor()
{
	byte me = SURVIVOR, which, seen;
	bit orphaned, was_pending;

	!running;
	atomic {
		lock_node();
		for (which : 0 .. INPUTS - 1) {
			if
			:: CLAIMED(which) -> count_input(DEAD)
			:: else
			fi
		};
		unlock_node();
died:
		assert(pending == (input[0] == OPEN) + (input[1] == OPEN))
	}
}

init
{
	atomic {
		begin();
		run counts_follow_inputs(); run survivor();
		run member(1); run member(2); run member(3)
	}
}
