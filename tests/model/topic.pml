/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The topic of lib/region/backlog.c, lib/sync/publish.c and lib/sync/subscription.c: a publisher on
 * a ring that wraps, a subscriber that is there from the start and drops, and one that joins at any
 * time, is waited for, and may leave. Hold entries are reused. The survivor reaps.
 *
 * A subscriber gets the item of the position that it asks for; one that is waited for gets every
 * item from its start; and in the end the topic keeps just the items that somebody wants.
 */
#define MEMBERS 4
#define DEATHS 1
#include "common.pml"

#define TRUSTS_THE_SLOT (bug == 1)	/* it does not check the item again after counting a hold */
#define STARTS_UNSEEN (bug == 2)	/* it reads the end only before it shows itself */
#define READS_ONLY_THE_TAIL (bug == 3)	/* and misses an item that has just been shown */
#define KEEPS_ITS_LIMIT (bug == 4)	/* the publisher does not notice a new subscriber */
#define OVERWRITES_THE_SLOT (bug == 5)	/* without taking the item that is in it */
#define TRIMS_BEFORE_PASSING (bug == 6) /* a subscriber looks at the others, and then moves on */
#define REAPS_WITHOUT_TRIMMING (bug == 7)
#define NEVER_MENDS (bug == 8)

/* One slot, a depth of 1, and no history. */
#define ITEMS 2
#define PUBLISHER 1
#define DROPPER 2
#define JOINER 3
#define ITEM(p) (8 + (p))
#define NO_LIMIT 99

byte turn, hold, tail, changes;
/* Of the hold entries: a member, an item or 0; and the position that their buffer was made for. */
byte owner[3], content[3];
bit subscribed[MEMBERS];
byte cursor[MEMBERS];
byte running = 3;

#define END (tail + (turn > tail))
#define HAS(p, h) (owner[h] == ITEM(p))
#define DROPPER_FROM(end) (end > cursor[DROPPER] + 1 -> end - 1 : cursor[DROPPER])
#define LOWER(to, value) to = ((value) < to -> (value) : to)

/* first_wanted(), given the end in @first. */
inline look(except)
{
	STEP(first = (subscribed[DROPPER] && except != DROPPER && DROPPER_FROM(first) < first ->
			      DROPPER_FROM(first) : first));
	STEP(LOWER(first, (subscribed[JOINER] && except != JOINER -> cursor[JOINER] : first)))
}

/* Only the last item can still be in the one slot. */
inline trim()
{
	STEP(first = END; at = first);
	look(0);
	STEP(owner[hold] = (at && first == at && HAS(at - 1, hold) -> 0 : owner[hold]);
	     first = 0; at = 0)
}

inline mend()
{
	turn = (!NEVER_MENDS && turn <= tail && HAS(tail, hold) -> tail + 1 : turn)
}

proctype publisher()
{
	byte me = PUBLISHER, mine, first, at, limit, seen = 99;

	do
	:: tail < ITEMS ->
		STEP(limit = (changes == seen || KEEPS_ITS_LIMIT -> limit : 0); seen = changes);
		AWAIT(tail < limit || !subscribed[JOINER] || tail <= cursor[JOINER] || !alive[JOINER],
		      subscribed[JOINER] = subscribed[JOINER] && (tail < limit || alive[JOINER]);
		      limit = (tail < limit -> limit :
			      (subscribed[JOINER] -> cursor[JOINER] + 1 : NO_LIMIT)));
		STEP(owner[hold] = (tail && HAS(tail - 1, hold) && !OVERWRITES_THE_SLOT ->
					    0 : owner[hold]));
		STEP(mine = (owner[1] -> 2 : 1); owner[mine] = me; content[mine] = tail; hold = mine);
		STEP(owner[mine] = ITEM(tail); mine = 0);
		STEP(turn = tail + 1);
		STEP(tail++);
		trim()
	:: else -> break
	od;
died:
	atomic { running--; mine = 0; first = 0; at = 0; limit = 0; seen = 0 }
}

inline receive()
{
	STEP(cursor[me] = (me == DROPPER -> DROPPER_FROM(END) : cursor[me]));
	STEP(mine = (HAS(cursor[me], hold) -> hold : 0); first = cursor[me] + 1);
	look(me);
	if
	:: first > cursor[me] ->
		STEP(first = 0;
		     if
		     :: HAS(cursor[me], mine) -> owner[mine] = 0
		     :: else -> assert(me == DROPPER)
		     fi;
		     mine = 0);
		STEP(cursor[me]++)
	:: else ->
		STEP(first = content[mine]);
		STEP(if
		     :: HAS(cursor[me], mine) || (TRUSTS_THE_SLOT && mine) ->
			assert(first == cursor[me])
		     :: else -> assert(me == DROPPER)
		     fi;
		     first = 0; mine = 0; cursor[me] = cursor[me] + !TRIMS_BEFORE_PASSING);
		trim();
		cursor[me] = cursor[me] + TRIMS_BEFORE_PASSING
	fi
}

proctype subscriber(byte me)
{
	byte mine, first, at;

	if
	:: me == JOINER ->
		STEP(cursor[me] = END);
		STEP(subscribed[me] = 1);
		STEP(changes++);
		STEP(first = (STARTS_UNSEEN -> cursor[me] :
			     (READS_ONLY_THE_TAIL && tail >= cursor[me] -> tail :
			     (READS_ONLY_THE_TAIL -> cursor[me] : END))));
		STEP(cursor[me] = first; first = 0);
		trim()
	:: else
	fi;
	do
	:: turn > cursor[me] -> receive()
	:: me == DROPPER || tail == ITEMS || !alive[PUBLISHER] -> break
	:: me == JOINER ->
		STEP(subscribed[me] = 0);
		STEP(changes++);
		trim();
		break
	od;
died:
	atomic { running--; mine = 0; first = 0; at = 0 }
}

proctype survivor()
{
	byte me = SURVIVOR, first, at;

	!running;
	atomic {
		/* cw_backlog_reap() */
		for (at : 1 .. 3) {
			subscribed[at] = subscribed[at] && alive[at];
			first = first + !alive[at]
		};
		if
		:: first ->
			mend();
			if
			:: REAPS_WITHOUT_TRIMMING
			:: else -> trim()
			fi
		:: else
		fi;
		tail = END;
died:
		/* All that is left is the last item, if somebody wants it. */
		first = (subscribed[DROPPER] && cursor[DROPPER] < tail) ||
			(subscribed[JOINER] && cursor[JOINER] < tail);
		for (at : 1 .. 2) {
			assert(owner[at] < ITEM(0) || (first && HAS(tail - 1, at) && hold == at))
		}
	}
}

init
{
	atomic {
		begin();
		subscribed[DROPPER] = 1;
		run survivor(); run publisher(); run subscriber(DROPPER); run subscriber(JOINER)
	}
}
