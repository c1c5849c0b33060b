/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The sole holder's test, cw_proxy_held_only() in lib/buffer/proxy.c. One thread asks whether it
 * may write in place. Another turns the process's references into shared holds and back, by
 * exporting and importing, so that one of the two counts shows it at any moment, but neither at all
 * moments. A second process may import the ticket instead. The region's own steps are in
 * tickets.pml.
 */
#define MEMBERS 3
#define DEATHS 1
#include "common.pml"

#define DOES_NOT_LOCK (bug == 1) /* it reads the references, and then the holds */
#define READS_HOLDS_FIRST (bug == 2)
#define DROPS_BEFORE_COUNTING (bug == 3) /* an import drops its hold before it has a reference */

/* The shard's lock, as a bit of the references: only an import has to wait for it. */
#define SHARD_LOCKED 128

byte refs = 2, count = 1;
byte tickets;
byte others = 1; /* for checking only: handles and tickets, apart from the writer's */

proctype writer()
{
	byte me = 1;
	bit one_ref, one_hold;

	STEP(one_hold = READS_HOLDS_FIRST && count == 1);
	STEP(one_ref = refs == 1; refs = refs | (one_ref && !DOES_NOT_LOCK) * SHARD_LOCKED);
	if
	:: one_ref ->
		STEP(one_hold = (READS_HOLDS_FIRST -> one_hold : count == 1));
		STEP(refs = refs & ~SHARD_LOCKED);
		STEP(assert(!one_hold || !others))
	:: else
	fi;
died:
	skip
}

proctype thread()
{
	byte me = 1;
	bit has = 1;

end:
	do
	:: has && !tickets -> STEP(count++; tickets++; others++)
	:: has -> STEP(others--; refs--; has = 0)
	:: atomic { !has && tickets -> tickets-- };
		STEP(count = count - DROPS_BEFORE_COUNTING);
		/* get_unless_zero() */
		AWAIT(!(refs & SHARD_LOCKED), refs++);
		STEP(count = count - !DROPS_BEFORE_COUNTING; has = 1)
	od;
died:
	skip
}

proctype stranger()
{
	byte me = 2;

end:
	atomic { tickets -> tickets-- };
	STEP(skip);
died:
	/* It releases its handle, or is reaped. */
	others--;
	count--
}

init
{
	atomic { begin(); run writer(); run thread(); run stranger() }
}
