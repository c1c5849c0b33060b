/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Spares (lib/buffer/alloc.c) over region.pml. One member releases and allocates without the lock,
 * through a cache whose entries may be stale. The other shares its buffer at first, steals spares,
 * and allocates in the entries that come free. No buffer is ever handed out while another has it.
 */
#define MEMBERS 3
#define DEATHS 2
#include "region.pml"

#define STEALS_BY_STORE (bug == 5) /* without checking that the owner is still the one it saw */
#define TAKES_BY_STORE (bug == 6)
#define KEEPS_BEFORE_ASKING (bug == 7) /* it is a spare before its count is known to be 1 */

#define OTHER (3 - me)
#define IS_SPARE(h, unused) (TAG(h) == SPARE(0))

#define ALLOCATE 1
#define RELEASE 2
#define STEAL 3
#define REAP 4

byte mine[MEMBERS];

#define HAS(id) (!alive[id] || !mine[id] || owner[mine[id]] == MEMBER(id))
#define SPARE_IS_SOLE(h) (!IS_SPARE(h, 0) || HELD(target[h]) == 1)

ALWAYS(handles_have_holds, HAS(1) && HAS(2) && ALL_HOLDS(SPARE_IS_SOLE))

proctype member(byte me)
{
	byte call, cached, seen;
	REGION_LOCALS;

	do
	:: me == 1 && mine[me] && !cached ->
		STEP(seen = SOLE(mine[me]) || KEEPS_BEFORE_ASKING);
		if
		:: seen ->
			STEP(cached = mine[me]; mine[me] = 0; owner[cached] = SPARE(me); seen = 0)
		:: else
		fi
	:: cached && !mine[me] ->
		STEP(seen = owner[cached]);
		STEP(if
		     :: (TAKES_BY_STORE -> seen : owner[cached]) == SPARE(me) ->
			owner[cached] = MEMBER(me);
			mine[me] = cached
		     :: else
		     fi;
		     cached = 0; seen = 0)
	:: atomic {
		if
		:: !mine[me] -> call = ALLOCATE
		:: mine[me] -> call = RELEASE
		:: me == 2 -> call = STEAL
		:: joined[OTHER] && !alive[OTHER] -> call = REAP
		:: goto died
		fi
	   };
	   enter();
	   if
	   :: atomic { call == ALLOCATE && FREE_CONTEXT && FREE_HOLD -> TAKE_HOLD };
		context_create(BUFFER, MEMBER(me));
		atomic { mine[me] = h; h = 0 }
	   :: call == RELEASE -> atomic { h = mine[me]; mine[me] = 0 }
	   :: call == STEAL ->
		STEP(h = FIRST_HOLD(IS_SPARE, 0));
		seize(owner[h] == SPARE(OTHER) || STEALS_BY_STORE)
	   :: call == REAP -> evict(OTHER)
	   :: else
	   fi;
	   if
	   :: h -> erase(); destroy_all()
	   :: else
	   fi;
	   STEP(lock = 0; call = 0)
	od;
died:
	atomic {
		alive[me] = 0; running--; mine[me] = 0; call = 0; cached = 0; seen = 0;
		FORGET_LOCALS
	}
}

init
{
	atomic {
		begin();
		joined[1] = 1; joined[2] = 1; running = 2;
		GIVEN(1, 1, BUFFER, MEMBER(1));
		GIVEN(2, 1, BUFFER, MEMBER(2));
		mine[1] = 1; mine[2] = 2;
		run checker(); run handles_have_holds(); run survivor();
		run member(1); run member(2)
	}
}
