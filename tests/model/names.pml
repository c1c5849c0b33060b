/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A context that holds another, over region.pml: a name is replaced and removed (lib/region/name.c)
 * while a second member looks it up under the lock, and either may die or reap. A published name
 * always holds one living buffer, a reader's buffer stays, and nothing leaks.
 *
 * Also planted: ENDS_BEFORE_ITS_HOLDS
 */
#define MEMBERS 3
#define DEATHS 2
#include "region.pml"

#define UNCOUNTS_BEFORE_RETARGETING (bug == 5)

#define THE_NAME 1
#define KEEPER 1
#define VALUE_HOLD 2
#define PUBLISHED (owner[KEEPER] == LASTING)
#define OTHER (3 - me)

#define ALLOCATE 1
#define PUBLISH 2
#define LOOK_UP 3
#define RELEASE 4
#define REMOVE 5
#define REAP 6

ALWAYS(name_has_value,
	!PUBLISHED || (owner[VALUE_HOLD] == CHILD(THE_NAME) && kind[target[VALUE_HOLD]] == BUFFER))

proctype member(byte me)
{
	byte call, mine;
	REGION_LOCALS;

	do
	:: atomic {
		if
		:: me == 1 && !mine && PUBLISHED -> call = ALLOCATE
		:: me == 1 && mine -> call = PUBLISH
		:: me == 2 && !mine -> call = LOOK_UP
		:: me == 2 -> call = REMOVE
		:: mine -> call = RELEASE
		:: joined[OTHER] && !alive[OTHER] -> call = REAP
		:: goto died
		fi
	   };
	   enter();
	   if
	   :: atomic { call == ALLOCATE && FREE_CONTEXT && FREE_HOLD -> TAKE_HOLD };
		context_create(BUFFER, MEMBER(me));
		atomic { mine = h; h = 0 }
	   :: call == PUBLISH && PUBLISHED ->
		STEP(c = target[VALUE_HOLD];
		     count[target[mine]] = (count[target[mine]] | NAMED) + 1;
		     count[c] = count[c] - UNCOUNTS_BEFORE_RETARGETING);
		STEP(target[VALUE_HOLD] = target[mine];
		     count[c] = count[c] + UNCOUNTS_BEFORE_RETARGETING);
		count_down()
	   :: atomic { call == LOOK_UP && PUBLISHED && FREE_HOLD -> TAKE_HOLD };
		hold_add(target[VALUE_HOLD], MEMBER(me));
		atomic { mine = h; h = 0 }
	   :: call == RELEASE -> atomic { h = mine; mine = 0 }
	   :: call == REMOVE && PUBLISHED -> h = KEEPER
	   :: call == REAP -> evict(OTHER)
	   :: else
	   fi;
	   if
	   :: h -> erase()
	   :: else
	   fi;
	   destroy_all();
	   STEP(lock = 0; call = 0;
		assert(!mine || (owner[mine] == MEMBER(me) && kind[target[mine]] == BUFFER)))
	od;
died:
	atomic { alive[me] = 0; running--; mine = 0; call = 0; FORGET_LOCALS }
}

init
{
	atomic {
		begin();
		joined[1] = 1; joined[2] = 1; running = 2;
		GIVEN(KEEPER, THE_NAME, NAME, LASTING);
		GIVEN(VALUE_HOLD, 2, BUFFER, CHILD(THE_NAME));
		count[2] = count[2] | NAMED;
		run checker(); run name_has_value(); run survivor();
		run member(1); run member(2)
	}
}
