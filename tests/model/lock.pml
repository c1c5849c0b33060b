/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The lock of lib/region/lock.c. Living members exclude each other, the one after a dead owner is
 * told so, and nobody waits for ever. While nobody has died, no wake is lost: only then does the
 * model let a sleeper's timer run out. One member has a timeout, which may pass at any moment.
 */
#define MEMBERS 4
#define DEATHS 2
#include "common.pml"

#define TAKEOVER_BY_STORE (bug == 1) /* the takeover does not check that the word is unchanged */
#define FORGETS_SLEEPERS (bug == 2) /* a woken waiter takes the lock without the sleepers' bit */
#define WAKES_FIRST (bug == 3) /* the owner wakes a sleeper before it clears the word */
#define GIVES_UP_WHEN_WOKEN (bug == 4) /* before it has set the sleepers' bit again */

#define SOMEBODY_DIED (!alive[1] || !alive[2] || !alive[3])

byte word;
byte inside; /* who took the lock last, until it lets go */
bit asleep[MEMBERS + 1];

inline take(value)
{
	assert(!inside || !alive[inside]);
	assert(orphaned == (inside != 0));
	word = value;
	inside = me
}

inline wake_one()
{
	atomic {
		if
		:: asleep[1] -> asleep[1] = 0
		:: asleep[2] -> asleep[2] = 0
		:: asleep[3] -> asleep[3] = 0
		:: else
		fi
	}
}

proctype member(byte me, rounds; bit timed)
{
	byte seen;
	bit orphaned;

	do
	:: !rounds -> break
	:: else ->
		/* The first try, or any of the spins. */
		STEP(if :: !word -> take(me << 1) :: else fi);
		do
		:: inside == me -> break
		:: else ->
			STEP(seen = word);
			STEP(orphaned = seen && !alive[seen >> 1]);
			if
			:: !seen || orphaned ->
				STEP(if
				     :: word == seen || (orphaned && TAKEOVER_BY_STORE) ->
					take(me << 1 | !FORGETS_SLEEPERS)
				     :: else
				     fi)
			:: else ->
				STEP(if
				     :: word == seen || seen & 1 -> word = word | (word == seen)
				     :: else -> seen = 0
				     fi);
				if
				:: seen && timed -> goto died
				:: seen ->
					STEP(asleep[me] = word == (seen | 1));
					AWAIT(!asleep[me] || timed || SOMEBODY_DIED,
					      asleep[me] = 0);
					if
					:: timed && GIVES_UP_WHEN_WOKEN -> goto died
					:: skip
					fi
				:: else
				fi
			fi;
			atomic { seen = 0; orphaned = 0 }
		od;
		if
		:: WAKES_FIRST -> wake_one()
		:: else
		fi;
		STEP(seen = word; word = 0; inside = 0; rounds--);
		if
		:: seen & 1 && !WAKES_FIRST -> STEP(seen = 0); wake_one()
		:: else -> seen = 0
		fi
	od;
died:
	atomic { seen = 0; orphaned = 0; rounds = 0; asleep[me] = 0 }
}

init
{
	atomic { begin(); run member(1, 2, false); run member(2, 2, false); run member(3, 1, true) }
}
