/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Waking a watch, as in lib/region/event.c and lib/share/watch.c and relay.c. Two senders each add
 * an item, and one may be killed. The watch's user takes at most one for each firing, and must
 * never be left asleep beside an item.
 *
 * The watch has a channel or the relay bit, and each sender may or may not reach its socket. The
 * relay's timer runs only after a death, so that it hides no wake-up that the living lose.
 */
#define MEMBERS 3
#define DEATHS 1
#include "common.pml"

#define TESTS_ONLY_BEFORE_MARKING (bug == 1)
#define DRAINS_LAST (bug == 2)
#define COUNTS_ARMING_BEFORE_DRAINING (bug == 3)
#define CLEARS_AFTER_POKING (bug == 4)
#define IGNORES_A_FAILED_POKE (bug == 5)
#define RELAY_DOES_NOT_MARK (bug == 6)
#define RELAY_DOES_NOT_TEST_AGAIN (bug == 7)
#define RELAY_READS_ITS_WORD_LAST (bug == 8)
#define NO_TIMER (bug == 9)

byte items;
bit marked, readable, has_channel, timer_due;
/* The counts are only compared: whether each has moved since the relay read it, or answered. */
bit relayed, armed_since, unanswered;

inline count_arming(here)
{
	armed_since = armed_since || here;
	unanswered = unanswered || here
}

proctype sender(byte me)
{
	bit seen;

	STEP(items++);
	STEP(seen = marked; marked = marked && CLEARS_AFTER_POKING);
	if
	:: seen && has_channel -> STEP(readable = 1)
	:: seen -> STEP(relayed = relayed || !(has_channel && IGNORES_A_FAILED_POKE))
	:: else
	fi;
	if
	:: seen && CLEARS_AFTER_POKING -> STEP(marked = 0)
	:: else
	fi;
died:
	atomic { seen = 0; timer_due = timer_due || (!alive[me] && !NO_TIMER) }
}

proctype user()
{
	bit due;

	do
	:: readable = readable && DRAINS_LAST;
		if
		:: d_step { items -> due = 1 }
		:: !items ->
			d_step { count_arming(!COUNTS_ARMING_BEFORE_DRAINING) };
			marked = 1;
			due = items && !TESTS_ONLY_BEFORE_MARKING
		fi;
		d_step { readable = (readable || due) && !DRAINS_LAST; due = 0 };
end:		d_step {
			readable -> items = items - (items > 0);
			count_arming(COUNTS_ARMING_BEFORE_DRAINING)
		}
	od
}

proctype relay()
{
	bit was_marked, due;

	do
	:: relayed = 0;
		if
		:: d_step { unanswered -> armed_since = 0 };
			was_marked = marked;
			if
			:: d_step { items -> due = 1; was_marked = 0 }
			:: d_step { !items && was_marked -> was_marked = 0 }
			:: !items && !was_marked ->
				if
				:: d_step { readable -> unanswered = armed_since }
				:: !readable ->
					marked = marked || !RELAY_DOES_NOT_MARK;
					due = items && !RELAY_DOES_NOT_TEST_AGAIN
				fi
			fi
		:: !unanswered
		fi;
		d_step {
			readable = readable || due;
			unanswered = (due -> armed_since : unanswered);
			relayed = relayed && !RELAY_READS_ITS_WORD_LAST;
			due = 0; armed_since = 1
		};
end:		d_step { relayed || timer_due -> timer_due = 0 }
	od
}

init
{
	atomic {
		begin();
		select(has_channel : 0 .. 1);
		count_arming(COUNTS_ARMING_BEFORE_DRAINING);
		run user(); run relay(); run sender(1); run sender(2)
	};
	timeout -> assert(!items)
}
