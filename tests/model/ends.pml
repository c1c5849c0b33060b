/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The end of a queue's stream, as in lib/sync/queue.c and check_end() in ring.c. Two producers
 * come, push, and finish or die, at any time. A consumer sees an end only when all producers so far
 * have gone and their items are popped, and is told of each death once. It may reopen the queue.
 *
 * A push is one step here, and so is a hold: see queue.pml and sections.pml.
 */
#define MEMBERS 3
#define DEATHS 2
#include "common.pml"

#define NUMBERS_BEFORE_HOLDING (bug == 1)
#define DROPS_BEFORE_FINISHING (bug == 2)
#define READS_FINISHED_FIRST (bug == 3)
#define READS_OPENED_ONCE (bug == 4)
#define EXCUSES_THE_UNREPORTED (bug == 5) /* a producer excuses all deaths so far */
#define REPORTS_AGAIN (bug == 6)

byte holders, opened, finished, items, reported, excused;
/* For checking only: producers that died between the two counts, and how many were told of. */
byte cut_short, told;
byte running = 2;

proctype producer(byte me)
{
	byte seen;
	bit holding, numbered;

	STEP(opened = opened + NUMBERS_BEFORE_HOLDING; numbered = NUMBERS_BEFORE_HOLDING);
	STEP(holders++; holding = 1);
	STEP(seen = (EXCUSES_THE_UNREPORTED -> cut_short : reported));
	STEP(excused = seen; seen = 0);
	STEP(opened = opened + !numbered; numbered = 1);
	STEP(items++);
	STEP(holders = holders - DROPS_BEFORE_FINISHING; holding = !DROPS_BEFORE_FINISHING);
	STEP(finished++; numbered = 0);
died:
	atomic { cut_short = cut_short + numbered; numbered = 0; seen = 0 };
	/* It drops its hold, or is reaped. */
	atomic { holders = holders - holding; holding = 0; running-- }
}

proctype consumer()
{
	byte me = SURVIVOR, seen_opened, seen_finished, end_opened, end_died, lost;
	bit ended, last_try;

	do
	:: STEP(items = items - (items > 0))
	:: STEP(last_try = !running && !items; seen_opened = opened;
		seen_finished = finished * READS_FINISHED_FIRST);
		STEP(ended = seen_opened && !holders);
		STEP(seen_finished = (READS_FINISHED_FIRST -> seen_finished : finished));
		STEP(ended = ended && !items);
		STEP(ended = ended && (opened == seen_opened || READS_OPENED_ONCE);
		     assert(!ended || (!items && opened - seen_finished == cut_short));
		     assert(ended || !last_try || !opened));
		if
		:: ended && seen_opened > end_opened ->
			/* cw_queue_end(). A new handle may repeat what no producer has excused. */
			STEP(lost = seen_opened - seen_finished - end_died * !REPORTS_AGAIN;
			     reported = seen_opened - seen_finished;
			     assert(lost >= reported - told);
			     assert(lost == reported - told || !end_opened);
			     told = reported; lost = 0;
			     end_died = reported; end_opened = seen_opened)
		:: else
		fi;
		if
		:: last_try -> break
		:: else -> atomic { ended = 0; seen_opened = 0; seen_finished = 0 }
		fi
	:: STEP(end_opened = 0; end_died = excused)
	od;
died:
	assert(told == cut_short)
}

init
{
	atomic { begin(); run consumer(); run producer(1); run producer(2) }
}
