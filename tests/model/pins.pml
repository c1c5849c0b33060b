/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * One block of memory, as in lib/region/alloc.c and reclaim.c. Members allocate it, pin it,
 * register it with a device, release it, purge it, empty the trash and reap. Backing and punching
 * run outside the lock, and the extent is left behind if that cannot be had again. A block that a
 * living member has registered is never punched, a buffer always has its memory, and in the end all
 * is given back.
 *
 * A context and its one hold are a single owner here: see region.pml for the steps between.
 */
#define MEMBERS 3
#define DEATHS 2
#include "common.pml"

#define UNPINS_BEFORE_UNREGISTERING (bug == 1)
#define SETTLES_BEFORE_BACKING (bug == 2) /* CW_HOLEY goes before the memory is there */
#define LETS_GO_BEFORE_PUNCHING (bug == 3)
#define REPAIR_FORGETS_PINS (bug == 4)

#define TRASH 9 /* an extent that nobody holds */
#define LEFT_BEHIND 10
#define OTHER (3 - me)

#define ALLOCATE 1
#define RELEASE 2
#define PIN 3
#define UNPIN 4
#define PURGE 5
#define REAP 6

byte lock;
/* Truth. */
byte extent; /* its holder, TRASH, LEFT_BEHIND, or 0 if the block is free */
bit holey, backed, pin[MEMBERS + 1];
/* Derived. */
byte pins;
/* The kernel's, the device's, and the program's. */
bit memory, registered[MEMBERS + 1], has_buffer[MEMBERS + 1];

#define NEEDS(id) (alive[id] && (registered[id] || has_buffer[id]))

ALWAYS(memory_is_there, (memory || !(NEEDS(1) || NEEDS(2))) && (holey || memory == backed))

/* bury() */
#define DROP_EXTENT extent = (holey -> TRASH : 0)

inline enter()
{
	LOCK(lock, orphaned);
	if
	:: orphaned ->
		STEP(pins = 0; orphaned = 0);
		STEP(pins = (REPAIR_FORGETS_PINS -> 0 : pin[1] + pin[2]))
	:: else
	fi;
	if
	:: extent == LEFT_BEHIND -> STEP(DROP_EXTENT)
	:: else
	fi
}

/* With the extent held. The member's timeout may run out instead. */
inline enter_again()
{
	if
	:: enter()
	:: me != SURVIVOR -> STEP(extent = (extent == me -> LEFT_BEHIND : extent)); goto gave_up
	fi
}

inline evict(id)
{
	STEP(if :: extent == id -> DROP_EXTENT :: else fi);
	if
	:: pin[id] -> STEP(pin[id] = 0); STEP(pins--)
	:: else
	fi
}

/* Locked, with the extent held: dispose(). */
inline dispose()
{
	if
	:: backed && !pins ->
		STEP(lock = 0; extent = (LETS_GO_BEFORE_PUNCHING -> TRASH : extent));
		STEP(memory = 0);
		enter_again();
		STEP(backed = 0)
	:: else
	fi;
	STEP(holey = 0);
	STEP(DROP_EXTENT)
}

byte running = 2;

proctype member(byte me)
{
	byte call;
	bit orphaned;

	do
	:: AWAIT(pin[me] && !registered[me] && has_buffer[me], registered[me] = 1)
	:: AWAIT(registered[me], registered[me] = 0)
	:: atomic {
		if
		:: !has_buffer[me] -> call = ALLOCATE
		:: has_buffer[me] -> call = RELEASE; has_buffer[me] = 0
		:: has_buffer[me] && !pin[me] -> call = PIN
		:: pin[me] && (!registered[me] || UNPINS_BEFORE_UNREGISTERING) -> call = UNPIN
		:: call = PURGE
		:: !alive[OTHER] -> call = REAP
		:: goto died
		fi
	   };
	   enter();
	   if
	   :: call == ALLOCATE && !extent && backed -> STEP(extent = me; has_buffer[me] = 1)
	   :: call == ALLOCATE && !extent && !backed ->
		STEP(extent = me; holey = 1);
		STEP(backed = 1);
		STEP(lock = 0; holey = !SETTLES_BEFORE_BACKING);
		STEP(memory = 1);
		enter_again();
		STEP(holey = 0; has_buffer[me] = 1)
	   :: call == RELEASE -> STEP(DROP_EXTENT)
	   :: call == PIN -> STEP(pin[me] = 1); STEP(pins++)
	   :: call == UNPIN -> STEP(pin[me] = 0); STEP(pins--)
	   :: call == PURGE && (extent == TRASH || (!extent && backed && !pins)) ->
		STEP(extent = me; holey = 1);
		dispose()
	   :: call == REAP -> evict(OTHER)
	   :: else
	   fi;
	   UNLOCK(lock);
gave_up:
	   call = 0
	od;
died:
	atomic { alive[me] = 0; running--; call = 0; orphaned = 0 }
}

/* cw_trim() */
proctype survivor()
{
	byte me = SURVIVOR;
	bit orphaned;

	!running;
	atomic {
		enter();
		evict(1);
		evict(2);
		if
		:: extent == TRASH || (!extent && backed && !pins) ->
			extent = me; holey = 1; dispose()
		:: else
		fi;
gave_up:
died:
		assert(!extent && !pins && !backed && !memory)
	}
}

init
{
	atomic { begin(); run memory_is_there(); run survivor(); run member(1); run member(2) }
}
