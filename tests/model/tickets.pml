/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Tickets and scopes (lib/region/ticket.c) over region.pml. Two members export, give, import,
 * release, close a scope, reap and write in place. A ticket is good once, and only for
 * its own buffer; one of scope 0 stays good until then, whoever dies; nothing leaks.
 *
 * Also planted: RECORDS_BEFORE_COUNTING TALLIES_IN_PLACE ENDS_BEFORE_ITS_HOLDS LEAVES_FIRST
 */
#define MEMBERS 3
#define DEATHS 2
#include "region.pml"

#define ISSUES_BEFORE_SCOPING (bug == 5)
#define IGNORES_SERIAL (bug == 6) /* a stale ticket finds its hold entry reused */

#define TICKETS 2
#define THE_SCOPE 2
#define SCOPE_KEEPER 2
#define OTHER (3 - me)

byte serial;
/* The bytes of each ticket, once its sender has them. */
byte ticket_hold[TICKETS + 1];
/* For checking only. */
bit lasting[TICKETS + 1], redeemed[TICKETS + 1];

#define STAYS_GOOD(t) (!ticket_hold[t] || !lasting[t] || redeemed[t] || \
	owner[ticket_hold[t]] == TICKET(t))

#define SCOPED(t) (lasting[t] || !ANY_HOLD(UNSCOPED, t))
#define UNSCOPED(h, t) (owner[h] == TICKET(t) && link[h] != THE_SCOPE)

ALWAYS(tickets_last, !running || (STAYS_GOOD(1) && STAYS_GOOD(2) && SCOPED(1) && SCOPED(2)))

#define GOOD(t) (ticket_hold[t] && (owner[ticket_hold[t]] == TICKET(t) || \
	(IGNORES_SERIAL && TAG(ticket_hold[t]) == TICKET(0))))

inline redeem(t)
{
	STEP(mine = ticket_hold[t]; owner[mine] = MEMBER(me); assert(!redeemed[t]); redeemed[t] = 1)
}

/* A call is chosen once the lock is taken, which loses no behaviour and saves states. */
proctype member(byte me, mine)
{
	byte packed; /* a hold that is about to become a ticket */
	REGION_LOCALS;

	do
	:: atomic { mine && SOLE(mine) -> assert(HELD(target[mine]) == 1) }
	:: enter();
		if
		:: atomic {
			me == 1 && !packed && mine && serial < TICKETS && FREE_HOLD -> TAKE_HOLD
		   };
			hold_add(target[mine], MEMBER(me));
			atomic { packed = h; h = 0 }
		:: atomic {
			(packed || mine) && serial < TICKETS ->
			/* cow_give() moves the handle's own hold. */
			if :: packed -> h = packed; packed = 0 :: else -> h = mine; mine = 0 fi;
			if :: c = 0 :: kind[THE_SCOPE] == SCOPE -> c = THE_SCOPE fi
		   };
			STEP(serial++; lasting[serial] = !c);
			STEP(if
			     :: ISSUES_BEFORE_SCOPING -> owner[h] = TICKET(serial)
			     :: else -> link[h] = c
			     fi);
			STEP(link[h] = c; owner[h] = TICKET(serial); c = 0);
			STEP(ticket_hold[serial] = h; h = 0)
		:: !packed && !mine && GOOD(1) -> redeem(1)
		:: !packed && !mine && GOOD(2) -> redeem(2)
		:: atomic { packed -> h = packed; packed = 0 }
		:: atomic { !packed && mine -> h = mine; mine = 0 }
		:: atomic { me == 2 && kind[THE_SCOPE] == SCOPE -> h = SCOPE_KEEPER }
		:: !packed && joined[OTHER] && !alive[OTHER] -> evict(OTHER)
		:: skip
		fi;
		if
		:: h -> erase(); destroy_all()
		:: else
		fi;
		STEP(lock = 0;
		     assert(!mine || (owner[mine] == MEMBER(me) && kind[target[mine]] == BUFFER)))
	:: break
	od;
died:
	atomic { alive[me] = 0; running--; mine = 0; packed = 0; FORGET_LOCALS }
}

init
{
	atomic {
		begin();
		joined[1] = 1; joined[2] = 1; running = 2;
		GIVEN(1, 1, BUFFER, MEMBER(1));
		GIVEN(SCOPE_KEEPER, THE_SCOPE, SCOPE, MEMBER(2));
		run checker(); run tickets_last(); run survivor();
		run member(1, 1); run member(2, 0)
	}
}
