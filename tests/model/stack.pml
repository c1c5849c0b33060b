/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The stack of free holds in lib/region/table.c, link by link. Two members take entries, raise the
 * table's top and put entries back, in sections. The second also freezes the region, to lower the
 * top or to repair. No entry is given out twice, and none is lost.
 */
#define MEMBERS 3
#define DEATHS 2
#include "common.pml"

#define FORGETS_CHANGES (bug == 1) /* the swap compares only the first entry */
#define PUSHES_BEFORE_LINKING (bug == 2)
#define RAISES_BY_STORE (bug == 3)
#define SHRINKS_BESIDE_SECTIONS (bug == 4)

#define HOLDS 3

/* Truth. */
byte owner[HOLDS + 1], top = 3;
bit frozen, in_section[MEMBERS + 1];
/* Derived. The count of changes is a bit for each member: it has risen since that one looked. */
byte first = 1, link[HOLDS + 1];
bit changed[MEMBERS + 1] = 1;

#define SET_FIRST(entry) first = entry; changed[1] = 1; changed[2] = 1
#define LOOK seen = first; changed[me] = 0
#define UNCHANGED (FORGETS_CHANGES -> first == seen : !changed[me])
#define FORGET seen = 0; next = 0; changed[me] = 1
#define BELOW_TOP(h) (!owner[h] || (h) < top)

ALWAYS(top_covers_all, BELOW_TOP(1) && BELOW_TOP(2) && BELOW_TOP(3))

/* The entry is left in h, or 0 if the table is full. */
inline take()
{
	do
	:: STEP(LOOK);
		if
		:: !seen -> break
		:: else
		fi;
		STEP(next = link[seen]);
		STEP(if :: UNCHANGED -> h = seen; SET_FIRST(next) :: else fi; FORGET);
		if
		:: h -> break
		:: else
		fi
	od;
	do
	:: !h && top <= HOLDS ->
		STEP(seen = top);
		STEP(if
		     :: seen <= HOLDS && (top == seen || RAISES_BY_STORE) -> h = seen; top = h + 1
		     :: else
		     fi;
		     FORGET)
	:: else -> break
	od
}

inline put()
{
	do
	:: !h -> break
	:: else ->
		STEP(LOOK);
		STEP(link[h] = (PUSHES_BEFORE_LINKING -> link[h] : seen));
		STEP(if :: UNCHANGED -> SET_FIRST(h); next = h; h = 0 :: else fi);
		STEP(if :: next && PUSHES_BEFORE_LINKING -> link[next] = seen :: else fi; FORGET)
	od
}

/* cw_table_rebuild() */
inline rebuild()
{
	STEP(SET_FIRST(0); entry = top - 1);
	do
	:: !entry -> break
	:: else ->
		STEP(if :: !owner[entry] -> link[entry] = first; SET_FIRST(entry) :: else fi;
		     entry--)
	od
}

byte running = 2;

proctype member(byte me, turns)
{
	byte h, seen, next, entry;

	do
	:: AWAIT(turns, turns--; in_section[me] = 1);
		if
		:: frozen
		:: else ->
			if
			:: take();
				STEP(assert(!owner[h]); owner[h] = (h -> me : 0); h = 0)
			:: atomic { select(h : 1 .. 3); h = (owner[h] == me -> h : 0) };
				STEP(owner[h] = 0);
				put()
			fi
		fi;
		STEP(in_section[me] = 0)
	:: AWAIT(turns && me == 2, turns--; frozen = 1);
		if
		:: !in_section[1] || !alive[1] || SHRINKS_BESIDE_SECTIONS ->
			STEP(entry = (owner[3] -> 4 : (owner[2] -> 3 : 2)));
			STEP(top = entry);
			rebuild()
		:: else
		fi;
		STEP(frozen = 0)
	:: break
	od;
died:
	atomic { alive[me] = 0; running--; turns = 0; h = 0; entry = 0; FORGET }
}

/* After a repair, if one is due, the stack has just the entries that are free. */
proctype survivor()
{
	byte me = SURVIVOR, entry;

	!running;
	atomic {
		if
		:: frozen || in_section[1] || in_section[2] -> rebuild()
		:: else
		fi;
		do
		:: first ->
			assert(first < top && !owner[first]);
			owner[first] = me;
			first = link[first]
		:: else -> break
		od;
died:
		for (entry : 1 .. top - 1) {
			assert(owner[entry])
		}
	}
}

init
{
	atomic {
		begin();
		link[1] = 2;
		run top_covers_all(); run survivor(); run member(1, 2); run member(2, 4)
	}
}
