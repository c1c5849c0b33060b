/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Making and dropping holds without the lock, over region.pml, as in lib/region/section.c and
 * lockfree.c. Members 1 and 2 may do so. Each has a local bit `inside`.
 */
#include "region.pml"

#define LOOKS_BEFORE_ENTERING (bug == 13) /* it reads `frozen`, and then counts its section */
#define UNCOUNTS_BEFORE_WITHDRAWING (bug == 14)

/* @inside says whether it has begun. */
inline section_try()
{
	STEP(inside = LOOKS_BEFORE_ENTERING && !frozen;
	     sections[me] = sections[me] + !LOOKS_BEFORE_ENTERING);
	STEP(if
	     :: LOOKS_BEFORE_ENTERING -> sections[me]++
	     :: else -> inside = !frozen
	     fi);
	if
	:: inside
	:: else -> section_end()
	fi
}

inline section_end()
{
	STEP(sections[me]--; inside = 0)
}

/* The new hold is left in h, or 0 if there is no free entry. */
inline hold_share(context, who)
{
	do
	:: section_try();
		if
		:: inside -> break
		:: else -> enter(); UNLOCK(lock)
		fi
	od;
	STEP(TAKE_HOLD);
	if
	:: h -> hold_add(context, who)
	:: else
	fi;
	section_end()
}

/* In a section: of h, which stays if it is the last. The loop of swaps is one step. */
inline drop_unless_last()
{
	STEP(c = (count[target[h]] == 1 -> 0 : target[h]));
	if
	:: c ->
		STEP(owner[h] = (UNCOUNTS_BEFORE_WITHDRAWING -> owner[h] : 0));
		STEP(if
		     :: COUNT(c) > 1 -> count[c]--; c = 0
		     :: else -> count[c] = 1
		     fi);
		STEP(if
		     :: c -> owner[h] = MEMBER(me); c = 0
		     :: else -> owner[h] = 0; hold_taken[h] = 0; target[h] = 0; h = 0
		     fi)
	:: else
	fi
}
