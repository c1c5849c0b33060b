/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Lock-free sections, over lockfree.pml, beside a holder of the lock, repair and reaping. Two
 * members share a buffer, at first perhaps through a view. They add and drop holds, keep the last
 * one as a spare or leave it behind, and take over such holds, as in lib/region/spare.c, while the
 * lock's holder drops them. No count is too low, no buffer is handed out while another has it, and
 * nothing leaks. The free entries are a set here: see stack.pml.
 *
 * Also planted: RECORDS_BEFORE_COUNTING EVICTS_BY_STORE EVICTS_UNREPAIRED REPAIRS_BESIDE_SECTIONS
 * Also planted: LOOKS_BEFORE_ENTERING UNCOUNTS_BEFORE_WITHDRAWING
 */
#define MEMBERS 3
#define DEATHS 2
#include "lockfree.pml"

#define TRUSTS_ITS_GUESS (bug == 5) /* of a buffer that it looked at before it took the hold */
#define REUSES_BY_STORE (bug == 6)
#define EMPTIES_A_SHARED_VIEW (bug == 7)

#define LARGER 5 /* a buffer of another size */

#define SHARE 1
#define REUSE 2
#define ALLOCATE 4
#define COLLECT 8
#define REPAIR 16 /* as after the death of a member that is not in the model */
#define LEAVE 32
#define REAP 64

#define OTHER (3 - me)
#define LOOSE(h, unused) (TAG(h) == SPARE(0) || TAG(h) == DROPPED(0))
#define FITS(h) (count[target[h]] == 1 && kind[target[h]] == BUFFER)

/* A handle's hold, and for checking only, the kind of its context. */
byte mine[MEMBERS], expected[MEMBERS];

#define WHOLE(c) (kind[c] != VIEW || ANY_HOLD(OF_CONTEXT, c))
#define HAS(id) (!alive[id] || !mine[id] || (owner[mine[id]] == MEMBER(id) && \
	kind[target[mine[id]]] == expected[id] && WHOLE(target[mine[id]])))

ALWAYS(handles_have_holds, HAS(1) && HAS(2))

#define KEEP(what) mine[me] = h; expected[me] = what; h = 0

/* cw_drop_or_keep() of h. A hold that is left for the lock's holder stays in h. */
inline drop()
{
	section_try();
	if
	:: inside ->
		if
		:: EMPTIES_A_SHARED_VIEW && kind[target[h]] == VIEW
		:: else -> drop_unless_last()
		fi;
		if
		:: h && kind[target[h]] == VIEW ->
			STEP(next = FIRST_HOLD(OF_CONTEXT, target[h]); owner[next] = MEMBER(me));
			STEP(kind[target[h]] = BUFFER)
		:: else
		fi;
		section_end();
		if
		:: h && me == 1 -> STEP(owner[h] = SPARE(me); h = 0)
		:: skip
		fi
	:: else
	fi;
	if
	:: h -> STEP(owner[h] = DROPPED(me); h = 0)
	:: skip
	fi
}

/* take_if_fit() */
inline reuse()
{
	STEP(h = FIRST_HOLD(LOOSE, 0); seen = owner[h]);
	STEP(h = (FITS(h) -> h : 0));
	STEP(if
	     :: h && (owner[h] == seen || REUSES_BY_STORE) -> owner[h] = MEMBER(me)
	     :: else -> h = 0
	     fi;
	     seen = 0);
	if
	:: h ->
		STEP(if
		     :: FITS(h) || TRUSTS_ITS_GUESS ->
			assert(HELD(target[h]) == 1); KEEP(BUFFER)
		     :: else -> owner[h] = DROPPED(me); h = 0
		     fi)
	:: else
	fi
}

#define CALL(which) may & which -> may = may & ~which; call = which

/* It releases and reaps, and makes each of the calls in @may at most once. */
proctype member(byte me, may)
{
	byte call, next, seen;
	bit inside;
	REGION_LOCALS;

	do
	:: atomic {
		if
		:: next -> h = next; next = 0
		:: else ->
			if
			:: mine[me] -> h = mine[me]; mine[me] = 0; expected[me] = 0
			:: mine[me] && CALL(SHARE)
			:: !mine[me] && CALL(REUSE)
			:: !mine[me] && CALL(ALLOCATE)
			:: ANY_HOLD(LOOSE, 0) && CALL(COLLECT)
			:: CALL(REPAIR)
			:: !mine[me] && CALL(LEAVE); may = 0
			:: joined[me] && joined[OTHER] && !alive[OTHER] -> call = REAP
			:: goto died
			fi
		fi
	   };
	   if
	   :: atomic { call == SHARE -> call = 0 }; hold_share(target[mine[me]], MEMBER(me))
	   :: atomic { call == REUSE -> call = 0 }; reuse()
	   :: else
	   fi;
	   if
	   :: h -> drop()
	   :: else
	   fi;
	   if
	   :: h || call ->
		enter();
		if
		:: !call -> erase(); destroy_all()
		:: atomic { call == ALLOCATE && FREE_CONTEXT && FREE_HOLD -> TAKE_HOLD };
			context_create(LARGER, MEMBER(me));
			atomic { KEEP(LARGER) }
		:: call == COLLECT ->
			STEP(h = FIRST_HOLD(LOOSE, 0); seen = owner[h]);
			seize(owner[h] == seen)
		:: atomic { call == REAP || call == LEAVE -> seen = (call == REAP -> OTHER : me) };
			evict(seen)
		:: call == REPAIR ->
			/* cw_freeze_within(), which may give up. */
			STEP(frozen = 1);
			if
			:: repair()
			:: sections[OTHER] -> STEP(frozen = 0)
			fi
		:: else
		fi;
		STEP(lock = 0; call = 0; seen = 0)
	   :: else
	   fi
	od;
died:
	atomic {
		alive[me] = 0; running--; mine[me] = 0; expected[me] = 0;
		call = 0; next = 0; seen = 0; inside = 0; may = 0; FORGET_LOCALS
	}
}

#define HANDLE(id, what) GIVEN(id, 1, what, MEMBER(id)); mine[id] = id; expected[id] = what

init
{
	atomic {
		begin();
		joined[1] = 1; joined[2] = 1; running = 2;
		run checker(); run handles_have_holds(); run survivor();
		if
		:: HANDLE(1, BUFFER); HANDLE(2, BUFFER);
			run member(1, SHARE | REUSE); run member(2, SHARE | REPAIR | COLLECT)
		:: HANDLE(1, VIEW); HANDLE(2, VIEW); GIVEN(3, 2, BUFFER, CHILD(1));
			run member(1, COLLECT); run member(2, REUSE)
		:: HANDLE(1, BUFFER);
			run member(1, COLLECT | ALLOCATE | LEAVE); run member(2, REUSE)
		fi
	}
}
