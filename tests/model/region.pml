/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Contexts, holds, counts, repair and reaping, store by store as in lib/region/hold.c, repair.c and
 * member.c. The models that include it say which of its bugs they plant.
 *
 * The lists that are derived (free entries, children) are sets here, and bytes are left out. The
 * steps of a lock-free section are in lockfree.pml. A model without it makes and drops all holds
 * under the lock.
 */
#include "common.pml"

#define RECORDS_BEFORE_COUNTING (bug == 1)
#define TALLIES_IN_PLACE (bug == 2) /* repair lets counts pass through 0 */
#define ENDS_BEFORE_ITS_HOLDS (bug == 3) /* a context is freed before the holds that it owns */
#define LEAVES_FIRST (bug == 4) /* a dead member's entry goes before its holds */
#define EVICTS_BY_STORE (bug == 10) /* though another member may have taken the hold over */
#define EVICTS_UNREPAIRED (bug == 11) /* a member that died in a section */
#define REPAIRS_BESIDE_SECTIONS (bug == 12)

/* For a model's own state: when a context has lost its last hold, and at the end of a repair. */
#ifndef ON_DOOM
#define ON_DOOM(context) skip
#define ON_REPAIR skip
#endif

#define CONTEXTS 3
#define HOLDS 4
#define ANY_HOLD(is, x) (is(1, x) || is(2, x) || is(3, x) || is(4, x))
#define ALL_HOLDS(are) (are(1) && are(2) && are(3) && are(4))
#define ALL_CONTEXTS(are) (are(1) && are(2) && are(3))

#define FREE 0
#define BUFFER 1
#define SCOPE 2
#define NAME 3
#define VIEW 4

#define NAMED 128
#define COUNT(c) (count[c] & ~NAMED)

/* Owners. */
#define MEMBER(id) (8 + (id))
#define SPARE(id) (16 + (id))
#define CHILD(context) (24 + (context))
#define TICKET(serial) (32 + (serial))
#define LASTING 40 /* the region's, or a queue's */
#define DROPPED(id) (48 + (id))
#define TAG(h) (owner[h] & ~7)
#define VALUE(h) (owner[h] & 7)

/* Truth. */
byte kind[CONTEXTS + 1];
byte owner[HOLDS + 1], target[HOLDS + 1], link[HOLDS + 1];
bit joined[MEMBERS + 1], frozen;
byte sections[MEMBERS + 1];
/* Derived. */
byte count[CONTEXTS + 1];
bit context_taken[CONTEXTS + 1], hold_taken[HOLDS + 1];

byte lock;

#define HOLDS_ON(h, c) (owner[h] && target[h] == (c))
#define HELD(c) (HOLDS_ON(1, c) + HOLDS_ON(2, c) + HOLDS_ON(3, c) + HOLDS_ON(4, c))
#define OF_CONTEXT(h, c) (owner[h] == CHILD(c) || (TAG(h) == TICKET(0) && link[h] == (c)))
#define OF_MEMBER(h, id) (owner[h] == MEMBER(id) || owner[h] == SPARE(id) || \
	owner[h] == DROPPED(id))
#define OF_NAME(h, c) (TAG(h) == CHILD(0) && kind[VALUE(h)] == NAME && target[h] == (c))
#define FIRST_HOLD(is, x) (is(4, x) -> 4 : (is(3, x) -> 3 : (is(2, x) -> 2 : (is(1, x) -> 1 : 0))))
#define FREE_HOLD (!hold_taken[1] -> 1 : (!hold_taken[2] -> 2 : (!hold_taken[3] -> 3 : \
	(!hold_taken[4] -> 4 : 0))))
#define FREE_CONTEXT (!context_taken[1] -> 1 : (!context_taken[2] -> 2 : \
	(!context_taken[3] -> 3 : 0)))

/* At every instruction. */
#define OWNER_EXISTS(h) (OF_MEMBER(h, VALUE(h)) -> joined[VALUE(h)] : \
	(TAG(h) == CHILD(0) -> kind[VALUE(h)] != FREE : \
	(TAG(h) == TICKET(0) && link[h] -> kind[link[h]] == SCOPE : true)))
#define HOLD_SOUND(h) (!owner[h] || (kind[target[h]] != FREE && OWNER_EXISTS(h)))
#define COUNT_NOT_LOW(c) (COUNT(c) >= HELD(c))
/* Whenever nothing is under way. */
#define UNDER_WAY (lock || frozen || sections[1] || sections[2])
#define HOLD_LISTED(h) (hold_taken[h] == (owner[h] != 0))
#define CONTEXT_EXACT(c) (COUNT(c) == HELD(c) && (kind[c] != FREE) == (count[c] != 0) && \
	context_taken[c] == (kind[c] != FREE))

ALWAYS(checker, ALL_HOLDS(HOLD_SOUND) && ALL_CONTEXTS(COUNT_NOT_LOW) &&
	(UNDER_WAY || (ALL_HOLDS(HOLD_LISTED) && ALL_CONTEXTS(CONTEXT_EXACT))))

/* The locals that the inlines need. @doomed has a bit for each context left without holds. */
#define REGION_LOCALS byte h, c, doomed, ending, outer
#define FORGET_LOCALS h = 0; c = 0; doomed = 0; ending = 0; outer = 0

/* A free entry is left in h, or 0 if there is none. */
#define TAKE_HOLD h = FREE_HOLD; hold_taken[h] = h != 0

inline hold_record(context, who)
{
	STEP(target[h] = context; link[h] = 0);
	STEP(owner[h] = who)
}

/* In the entry h. */
inline hold_add(context, who)
{
	STEP(assert(h); count[context] = count[context] + !RECORDS_BEFORE_COUNTING);
	hold_record(context, who);
	if
	:: RECORDS_BEFORE_COUNTING -> count[context]++
	:: else
	fi
}

/* With its first hold in the entry h. */
inline context_create(what, who)
{
	STEP(c = FREE_CONTEXT; assert(c && h); context_taken[c] = 1; count[c] = 1);
	STEP(kind[c] = what);
	hold_record(c, who);
	c = 0
}

/* Of c. A count of just 1 is not decremented but overwritten, since nobody can add to it. */
inline count_down()
{
	STEP(if
	     :: count[c] != 1 -> count[c]--; c = (COUNT(c) -> 0 : c)
	     :: else
	     fi);
	if
	:: c -> STEP(count[c] = 0; doomed = doomed | 1 << c; ON_DOOM(c); c = 0)
	:: else
	fi
}

/* Of h, which has no owner any more. */
inline finish_erasing()
{
	STEP(c = target[h]; hold_taken[h] = 0; target[h] = 0; link[h] = 0; h = 0);
	count_down()
}

/* Of h. */
inline erase()
{
	STEP(owner[h] = 0);
	finish_erasing()
}

inline destroy_all()
{
	do
	:: !doomed -> break
	:: else ->
		STEP(ending = (doomed & 2 -> 1 : (doomed & 4 -> 2 : 3));
		     doomed = doomed & ~(1 << ending);
		     kind[ending] = (ENDS_BEFORE_ITS_HOLDS -> FREE : kind[ending]));
		do
		:: atomic { ANY_HOLD(OF_CONTEXT, ending) -> h = FIRST_HOLD(OF_CONTEXT, ending) };
			erase()
		:: else -> break
		od;
		STEP(kind[ending] = FREE);
		STEP(context_taken[ending] = 0; ending = 0)
	od
}

/* cw_sections_close(). It lets go of the lock between its tries, which changes nothing. */
inline await_section(id)
{
	AWAIT(!sections[id] || !alive[id] || REPAIRS_BESIDE_SECTIONS,
	      sections[id] = sections[id] * alive[id])
}

/* A tally is one step, because nothing makes or ends a hold while the region is frozen. */
inline repair()
{
	atomic { outer = h; h = 0 };
	await_section(1);
	await_section(2);
	do
	:: c == CONTEXTS -> break
	:: else ->
		if
		:: TALLIES_IN_PLACE -> count[c + 1] = 0
		:: else
		fi;
		STEP(c++; count[c] = HELD(c) | ANY_HOLD(OF_NAME, c) * NAMED)
	od;
	STEP(for (scan : 1 .. HOLDS) { hold_taken[scan] = owner[scan] != 0 };
	     for (scan : 1 .. CONTEXTS) {
		context_taken[scan] = kind[scan] != FREE;
		doomed = doomed | (kind[scan] != FREE && !count[scan]) << scan
	     };
	     c = 0; ON_REPAIR);
	destroy_all();
	STEP(frozen = 0; h = outer; outer = 0)
}

/* Sections never look at the lock, so taking it over and freezing can be one step. */
inline enter()
{
	AWAIT(!lock || !alive[lock], frozen = frozen || lock; lock = me);
	if
	:: frozen -> repair()
	:: else
	fi
}

/* Locked: cw_hold_seize() of h, if @still. */
inline seize(still)
{
	STEP(if :: h && (still) -> owner[h] = 0 :: else -> h = 0 fi);
	if
	:: h -> finish_erasing(); destroy_all()
	:: else
	fi
}

/* Locked: drop all that the member @id holds, and its entry. */
inline evict(id)
{
	if
	:: sections[id] && !EVICTS_UNREPAIRED -> STEP(frozen = 1); repair()
	:: else
	fi;
	do
	:: atomic { ANY_HOLD(OF_MEMBER, id) -> h = FIRST_HOLD(OF_MEMBER, id) };
		if
		:: LEAVES_FIRST -> joined[id] = 0
		:: else
		fi;
		seize(OF_MEMBER(h, id) || EVICTS_BY_STORE)
	:: else -> break
	od;
	STEP(joined[id] = 0)
}

/* What cw_handle_sole() relies on. */
#define SOLE(hold) (COUNT(target[hold]) == 1)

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
			:: joined[id] -> evict(id)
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
