/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The queue of lib/sync/ring.c: two producers and a consumer, or the reverse, on a ring that wraps,
 * with pops that fail, reaping, and hold entries that are reused.
 *
 * Items come out in the order in which they went in, each once; none is lost but with a consumer
 * that died holding it; and the ring stays usable.
 */
#define MEMBERS 4
#define DEATHS 2
#include "common.pml"

#define PUBLISHES_BEFORE_OWNING (bug == 1)
#define ADVANCES_BEFORE_TAKING (bug == 2)
#define OWNS_BEFORE_WRITING (bug == 3)
#define IGNORES_POSITION (bug == 4) /* a takeover accepts any item's hold in the slot */

#define CAPACITY 2
#define ITEMS 3
#define TAIL 0
#define HEAD 1
#define ITEM(p) (8 + (p))

byte lock[2], position[2];
byte turn[CAPACITY], hold[CAPACITY];
byte owner[ITEMS + 1]; /* a member, an item, or 0 */
byte allocated;
/* For checking only: the stores that decide pushes and pops. */
byte pushed, popped;

#define SLOT(p) ((p) % CAPACITY)
#define PUBLISHED(p) (turn[SLOT(p)] > (p))
#define QUEUED(p) (owner[hold[SLOT(p)]] == ITEM(p) || \
	(IGNORES_POSITION && owner[hold[SLOT(p)]] >= ITEM(0)))
#define AT position[side]
#define IN_QUEUE ((owner[1] >= ITEM(0)) + (owner[2] >= ITEM(0)) + (owner[3] >= ITEM(0)))

ALWAYS(none_is_lost, IN_QUEUE == pushed - popped && IN_QUEUE <= CAPACITY)

inline lock_side()
{
	LOCK(lock[side], orphaned);
	if
	:: orphaned ->
		STEP(orphaned = 0; seen = side == TAIL && !PUBLISHED(AT));
		STEP(seen = seen && QUEUED(AT));
		STEP(turn[SLOT(AT)] = (seen -> AT + 1 : turn[SLOT(AT)]); seen = 0);
		STEP(seen = PUBLISHED(AT));
		STEP(seen = seen && (side == TAIL || !QUEUED(AT)));
		STEP(AT = AT + seen; seen = 0)
	:: else
	fi
}

/* The region's part is one step here: see region.pml. */
inline allocate()
{
	for (scan : 1 .. ITEMS) {
		if
		:: owner[scan] < ITEM(0) && !alive[owner[scan]] -> owner[scan] = 0
		:: else
		fi
	};
	mine = (!owner[1] -> 1 : (!owner[2] -> 2 : 3));
	assert(!owner[mine]);
	owner[mine] = me
}

inline push()
{
	STEP(seen = AT < position[HEAD] + CAPACITY);
	if
	:: seen ->
		STEP(seen = 0; hold[SLOT(AT)] = (OWNS_BEFORE_WRITING -> hold[SLOT(AT)] : mine));
		if
		:: PUBLISHES_BEFORE_OWNING -> turn[SLOT(AT)] = AT + 1
		:: else
		fi;
		STEP(assert(AT == pushed); owner[mine] = ITEM(AT); pushed++);
		STEP(hold[SLOT(AT)] = mine; turn[SLOT(AT)] = AT + 1; mine = 0);
		STEP(AT++)
	:: else
	fi
}

inline pop()
{
	STEP(seen = PUBLISHED(AT));
	if
	:: seen ->
		STEP(assert(QUEUED(AT)); mine = hold[SLOT(AT)]; seen = AT;
		     AT = AT + ADVANCES_BEFORE_TAKING);
		STEP(assert(seen == popped); owner[mine] = me; popped++; seen = 0);
		if
		:: me != SURVIVOR && !ADVANCES_BEFORE_TAKING ->
			/* cw_unpack() failed. */
			STEP(owner[mine] = ITEM(AT); popped--; mine = 0)
		:: /* It may drop the hold; else a release does, which comes to the same. */
			STEP(owner[mine] = 0; mine = 0);
			STEP(AT = AT + !ADVANCES_BEFORE_TAKING)
		fi
	:: else
	fi
}

byte running = 3;

proctype member(byte me; bit side)
{
	byte mine, seen;
	bit orphaned;

	do
	:: atomic { side == TAIL && !mine && allocated < ITEMS -> allocated++; allocate() }
	:: mine || (side == HEAD && PUBLISHED(AT)) ->
		lock_side();
		if
		:: side == TAIL -> push()
		:: else -> pop()
		fi;
		UNLOCK(lock[side])
	:: side == HEAD || allocated == ITEMS -> break
	od;
died:
	atomic { alive[me] = 0; running--; mine = 0; seen = 0; orphaned = 0 }
}

/* cw_ring_mend(), and then all that was pushed can be popped. */
proctype survivor()
{
	byte me = SURVIVOR, mine, seen;
	bit side, orphaned;

	!running;
	atomic {
		do
		:: lock_side();
			lock[side] = 0;
			if
			:: side == HEAD -> break
			:: else -> side = HEAD
			fi
		od;
		do
		:: PUBLISHED(AT) -> pop()
		:: else -> break
		od;
died:
		assert(popped == pushed && position[HEAD] == pushed && position[TAIL] == pushed)
	}
}

init
{
	atomic {
		begin();
		run none_is_lost(); run survivor();
		run member(1, TAIL); run member(2, HEAD);
		if
		:: run member(3, TAIL)
		:: run member(3, HEAD)
		fi
	}
}
