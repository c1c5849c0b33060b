/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Writing back, as in lib/mapping/history.c. A writer changes two pages, publishes snapshots, writes back their
 * runs into the base, compacts, and may die anywhere. A reader looks snapshots up, lags, and makes
 * one of its own over the same base. No living snapshot ever changes, nor does the writer's view.
 *
 * Snapshot 0 is the base itself. A page's value is the number of the snapshot that it was written
 * for, or 0 again. Counts are exact here: see region.pml and sole.pml.
 */
#define MEMBERS 2
#define DEATHS 1
#include "common.pml"

#define WRITES_BACK_THE_LATEST (bug == 1)
#define WRITES_BACK_BEFORE_COUNTING (bug == 2) /* the base's other holders */
#define LETS_GO_BEFORE_HOLDING (bug == 3) /* the reader, of its snapshot before it holds the base */
#define COMPACTS_UNWRITTEN (bug == 4) /* a page that equals the base, but not a run still to come */

#define SNAPSHOTS 3
#define TRACKED_MAX 2
#define OWN (SNAPSHOTS + 1) /* the reader's */
#define NONE 9
#define AT(v, p) (2 * (v) + (p))

byte base[2];
/* Each snapshot's runs, by page: the generation of its chunk or 0, and its value. */
byte chunk[AT(OWN + 1, 0)], value[AT(OWN + 1, 0)];
byte expected[AT(OWN + 1, 0)]; /* for checking only */

/* Holds. */
byte named, read = NONE;
bit reader_holds_base, own_is_made;
byte tracked[TRACKED_MAX], count;

/* The writer's mapping and history. */
bit private[2];
byte page[2], generation, written_back;

#define TRACKED(v) (alive[1] && ((count > 0 && tracked[0] == v) || (count > 1 && tracked[1] == v)))
#define WANTED(v) (named == v || read == v || (v == OWN && own_is_made))
#define LIVES(v) (WANTED(v) || TRACKED(v))
/* Apart from the writer's own. */
#define BASE_HOLDS (WANTED(0) + LIVES(1) + LIVES(2) + LIVES(3) + LIVES(OWN) + reader_holds_base)
#define SEEN(v, p) (chunk[AT(v, p)] -> value[AT(v, p)] : base[p])
#define INTACT(v) (!LIVES(v) || \
	(SEEN(v, 0) == expected[AT(v, 0)] && SEEN(v, 1) == expected[AT(v, 1)]))
#define WRITER_SEES(p) (private[p] || base[p] == page[p])
#define LATEST (count -> tracked[count - 1] : 0)

ALWAYS(nothing_changes, INTACT(0) && INTACT(1) && INTACT(2) && INTACT(3) && INTACT(OWN) &&
	(!alive[1] || (WRITER_SEES(0) && WRITER_SEES(1))))

#define FORGET_OLDEST tracked[0] = tracked[1]; tracked[1] = 0; count--
#define WRITE_BACK(p) base[p] = (chunk[AT(oldest, p)] > written_back -> value[AT(oldest, p)] : base[p])
#define CHANGED(p) (private[p] && page[p] != SEEN(LATEST, p))
#define UNWRITTEN(p) (chunk[AT(LATEST, p)] > written_back)
#define SHARE(p)                                                                    \
	chunk[AT(generation, p)] =                                                  \
		(CHANGED(p) -> generation : (UNWRITTEN(p) -> chunk[AT(LATEST, p)] : 0)); \
	value[AT(generation, p)] = page[p];                                         \
	expected[AT(generation, p)] = page[p]
#define COMPACT(p) private[p] = private[p] && \
	(page[p] != base[p] || (UNWRITTEN(p) && !COMPACTS_UNWRITTEN))

inline tidy()
{
	STEP(if :: count > 1 && !WANTED(tracked[0]) -> FORGET_OLDEST :: else fi);
	STEP(oldest = (WRITES_BACK_THE_LATEST -> LATEST : tracked[0]);
	     oldest = (oldest > written_back && (BASE_HOLDS == count || WRITES_BACK_BEFORE_COUNTING) ->
		       oldest : 0));
	if
	:: oldest ->
		STEP(WRITE_BACK(0));
		STEP(WRITE_BACK(1));
		STEP(written_back = oldest; oldest = 0)
	:: else
	fi;
	STEP(if
	     :: count == 1 && tracked[0] <= written_back && !WANTED(tracked[0]) -> FORGET_OLDEST
	     :: else
	     fi)
}

proctype writer()
{
	byte me = 1, oldest;

	do
	:: atomic {
		generation < SNAPSHOTS ->
		if
		:: private[0] = 1; page[0] = generation + 1
		:: private[0] = 1; page[0] = 0
		:: private[1] = 1; page[1] = generation + 1
		fi
	   }
	:: count -> tidy()
	:: atomic { COMPACT(0); COMPACT(1) }
	:: generation < SNAPSHOTS && (CHANGED(0) || CHANGED(1)) ->
		STEP(generation++; SHARE(0); SHARE(1);
		     if :: count == TRACKED_MAX -> FORGET_OLDEST :: else fi;
		     tracked[count] = generation; count++);
		STEP(named = generation)
	:: break
	od;
died:
	atomic {
		alive[me] = 0; oldest = 0; written_back = 0; count = 0; tracked[0] = 0; tracked[1] = 0;
		private[0] = 0; private[1] = 0; page[0] = 0; page[1] = 0
	}
}

#define INHERIT(p)                                \
	chunk[AT(OWN, p)] = chunk[AT(source, p)]; \
	value[AT(OWN, p)] = value[AT(source, p)]; \
	expected[AT(OWN, p)] = expected[AT(source, p)]

/* Its death is its letting go of everything. */
proctype reader()
{
	byte source;

	do
	:: read = named
	:: read = NONE
	:: named = NONE
	:: atomic {
		read != NONE && read ->
		source = read; read = (LETS_GO_BEFORE_HOLDING -> NONE : read)
	   };
		reader_holds_base = 1;
		atomic { INHERIT(0); INHERIT(1); own_is_made = 1; source = 0 };
		read = NONE;
		reader_holds_base = 0;
		atomic { own_is_made = 0; INHERIT(0); INHERIT(1) }
	od
}

init
{
	atomic { begin(); run nothing_changes(); run writer(); run reader() }
}
