/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Contexts, holds, counts, repair and reaping, store by store as in lib/region/hold.c, repair.c and
 * member.c. The models that include it say which of its bugs they plant.
 *
 * The lists that are derived (free entries, children) are sets here, and bytes are left out.
 */
#include "common.pml"

#define RECORDS_BEFORE_COUNTING (bug == 1)
#define TALLIES_IN_PLACE (bug == 2) /* repair lets counts pass through 0 */
#define ENDS_BEFORE_ITS_HOLDS (bug == 3) /* a context is freed before the holds that it owns */
#define UNSEATS_FIRST (bug == 4) /* a dead member's entry goes before its holds */

#define CONTEXTS 3
#define HOLDS 4
#define ANY_HOLD(is, x) (is(1, x) || is(2, x) || is(3, x) || is(4, x))
#define ALL_HOLDS(are) (are(1) && are(2) && are(3) && are(4))
#define ALL_CONTEXTS(are) (are(1) && are(2) && are(3))

#define FREE 0
#define BUFFER 1
#define SCOPE 2
#define NAME 3

/* Owners. */
#define MEMBER(id) (8 + (id))
#define SPARE(id) (16 + (id))
#define CHILD(context) (24 + (context))
#define TICKET(serial) (32 + (serial))
#define LASTING 40 /* the region's, or a queue's */
#define TAG(h) (owner[h] & ~7)
#define VALUE(h) (owner[h] & 7)

/* Truth. */
byte kind[CONTEXTS + 1];
byte owner[HOLDS + 1], target[HOLDS + 1], link[HOLDS + 1];
bit seated[MEMBERS + 1];
/* Derived. */
byte count[CONTEXTS + 1];
bit context_taken[CONTEXTS + 1], hold_taken[HOLDS + 1];

byte lock;

#define HOLDS_ON(h, c) (owner[h] && target[h] == (c))
#define HELD(c) (HOLDS_ON(1, c) + HOLDS_ON(2, c) + HOLDS_ON(3, c) + HOLDS_ON(4, c))
#define OF_CONTEXT(h, c) (owner[h] == CHILD(c) || (TAG(h) == TICKET(0) && link[h] == (c)))
#define OF_MEMBER(h, id) (owner[h] == MEMBER(id) || owner[h] == SPARE(id))
#define FIRST_HOLD(is, x) (is(4, x) -> 4 : (is(3, x) -> 3 : (is(2, x) -> 2 : (is(1, x) -> 1 : 0))))
#define FREE_HOLD (!hold_taken[1] -> 1 : (!hold_taken[2] -> 2 : (!hold_taken[3] -> 3 : \
	(!hold_taken[4] -> 4 : 0))))
#define FREE_CONTEXT (!context_taken[1] -> 1 : (!context_taken[2] -> 2 : \
	(!context_taken[3] -> 3 : 0)))

/* At every instruction. */
#define OWNER_EXISTS(h) (TAG(h) == MEMBER(0) || TAG(h) == SPARE(0) -> seated[VALUE(h)] : \
	(TAG(h) == CHILD(0) -> kind[VALUE(h)] != FREE : \
	(TAG(h) == TICKET(0) && link[h] -> kind[link[h]] == SCOPE : true)))
#define HOLD_SOUND(h) (!owner[h] || (kind[target[h]] != FREE && OWNER_EXISTS(h)))
#define COUNT_NOT_LOW(c) (count[c] >= HELD(c))
/* Whenever the lock is free. */
#define HOLD_LISTED(h) (hold_taken[h] == (owner[h] != 0))
#define CONTEXT_EXACT(c) (count[c] == HELD(c) && (kind[c] != FREE) == (count[c] != 0) && \
	context_taken[c] == (kind[c] != FREE))

ALWAYS(checker, ALL_HOLDS(HOLD_SOUND) && ALL_CONTEXTS(COUNT_NOT_LOW) &&
	(lock || (ALL_HOLDS(HOLD_LISTED) && ALL_CONTEXTS(CONTEXT_EXACT))))

/* The locals that the inlines need. @doomed has a bit for each context left without holds. */
#define REGION_LOCALS byte h, c, doomed; bit orphaned
#define FORGET_LOCALS h = 0; c = 0; doomed = 0; orphaned = 0

/* The new hold is left in h. */
inline hold_add(context, who)
{
	STEP(h = FREE_HOLD; assert(h); hold_taken[h] = 1);
	STEP(count[context] = count[context] + !RECORDS_BEFORE_COUNTING);
	STEP(target[h] = context; link[h] = 0);
	STEP(owner[h] = who);
	if
	:: RECORDS_BEFORE_COUNTING -> count[context]++
	:: else
	fi
}

/* Its first hold is left in h. */
inline context_create(what, who)
{
	STEP(c = FREE_CONTEXT; assert(c); context_taken[c] = 1; count[c] = 0);
	STEP(kind[c] = what);
	hold_add(c, who);
	c = 0
}

#define COUNT_DOWN(context) count[context]--; doomed = doomed | !count[context] << (context)

/* Of h. */
inline erase()
{
	STEP(owner[h] = 0);
	STEP(hold_taken[h] = 0; link[h] = 0);
	STEP(COUNT_DOWN(target[h]); target[h] = 0; h = 0)
}

inline destroy_all()
{
	do
	:: !doomed -> break
	:: else ->
		STEP(c = (doomed & 2 -> 1 : (doomed & 4 -> 2 : 3));
		     doomed = doomed & ~(1 << c);
		     kind[c] = (ENDS_BEFORE_ITS_HOLDS -> FREE : kind[c]));
		do
		:: atomic { ANY_HOLD(OF_CONTEXT, c) -> h = FIRST_HOLD(OF_CONTEXT, c) }; erase()
		:: else -> break
		od;
		STEP(kind[c] = FREE);
		STEP(context_taken[c] = 0; c = 0)
	od
}

/* The tally is one step, because nothing makes or ends a hold without the lock. */
inline repair()
{
	do
	:: c == CONTEXTS -> break
	:: else ->
		if
		:: TALLIES_IN_PLACE -> count[c + 1] = 0
		:: else
		fi;
		STEP(c++; count[c] = HELD(c))
	od;
	STEP(for (scan : 1 .. HOLDS) { hold_taken[scan] = owner[scan] != 0 };
	     for (scan : 1 .. CONTEXTS) {
		context_taken[scan] = kind[scan] != FREE;
		doomed = doomed | (kind[scan] != FREE && !count[scan]) << scan
	     };
	     c = 0; orphaned = 0);
	destroy_all()
}

inline enter()
{
	LOCK(lock, orphaned);
	if
	:: orphaned -> repair()
	:: else
	fi
}

/* Locked: drop all that the member @id holds, and its seat. */
inline evict(id)
{
	do
	:: atomic { ANY_HOLD(OF_MEMBER, id) -> h = FIRST_HOLD(OF_MEMBER, id) };
		if
		:: UNSEATS_FIRST -> seated[id] = 0
		:: else
		fi;
		erase();
		destroy_all()
	:: else -> break
	od;
	STEP(seated[id] = 0)
}

/* What cw_handle_sole() and worth_keeping() rely on. */
#define SOLE(hold) (count[target[hold]] == 1)

#define OUTLIVES(h, unused) (owner[h] && TAG(h) != CHILD(0))
#define GONE(c) (kind[c] == FREE)

byte running;

/* When the others have finished or died: reap them, drop all that outlives them, and see. */
proctype survivor()
{
	byte me = SURVIVOR, id;
	REGION_LOCALS;

	!running;
	atomic {
		enter();
		for (id : 1 .. MEMBERS - 1) {
			if
			:: seated[id] -> evict(id)
			:: else
			fi
		};
		do
		:: ANY_HOLD(OUTLIVES, 0) ->
			h = FIRST_HOLD(OUTLIVES, 0);
			assert(TAG(h) == LASTING || (TAG(h) == TICKET(0) && !link[h]));
			erase();
			destroy_all()
		:: else -> break
		od;
		assert(ALL_CONTEXTS(GONE));
died:
		lock = 0
	}
}

/* Initial state: hold @hold of @who, on a context of this kind. */
#define GIVEN(hold, context, what, who)                                   \
	kind[context] = what; context_taken[context] = 1; count[context]++; \
	owner[hold] = who; target[hold] = context; hold_taken[hold] = 1
