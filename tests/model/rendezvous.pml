/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * One plain name (lib/region/folder.c), at first missing or stale. Three processes open it, of
 * which two leave, one may be killed, and the first may be of libcowshm 0.1. The name always leads
 * to every member's region. The last process gets through while the others stand still, unless the
 * old one holds its guard.
 *
 * Each step is one system call. Only the last process starts again after a failure: to the others
 * that is the same as a newcomer. A memfd can always be reached, as if an inspector kept it.
 */
#define MEMBERS 3
#define DEATHS 1
#include "common.pml"

#define UNLINKS_BY_NAME (bug == 1)
#define JOINS_WITHOUT_REVOKING (bug == 2)
#define REMOVES_WITHOUT_LOOKING_AGAIN (bug == 3)
#define LEAVES_NO_TOMBSTONE (bug == 4)
#define JOINS_WITHOUT_GUARD (bug == 5)
#define TAKES_LIVE_FOR_JOINED (bug == 6)
#define YIELDS_TO_A_PERMIT (bug == 7)

/* What the name leads to, or a process has open. All files that have lost the name count as one. */
#define NAMED 1
#define TOMBSTONE 2
#define UNLINKED 3
#define IN_A_PERMIT 4

#define SHARED 1
#define EXCLUSIVE 2

byte name;
byte record; /* the named file's memfd, by its creator */
byte opened[MEMBERS + 1], guard[MEMBERS + 1], region[MEMBERS + 1];
bit live[MEMBERS + 1], joined[MEMBERS + 1], permit[MEMBERS + 1];
/* Once the others stand still for good: how often the last process has failed. */
byte alone;

#define HAS(p, lock) (p != me && alive[p] && opened[p] == opened[me] && lock)
#define OTHERS(lock) (HAS(1, lock[1]) || HAS(2, lock[2]) || HAS(3, lock[3]))
#define VOUCHED (OTHERS(joined) || (TAKES_LIVE_FOR_JOINED && OTHERS(live)))
#define RECORDS(memfd) (opened[me] != NAMED || record == memfd)
#define CLOSE opened[me] = 0; guard[me] = 0; live[me] = 0; joined[me] = 0; permit[me] = 0
#define LOSES(p, fate) opened[p] = (opened[p] == NAMED -> fate : opened[p])
#define RENAME(to, fate) name = to; record = 0; LOSES(1, fate); LOSES(2, fate); LOSES(3, fate)

#define CALL_ONCE(ready, access) AWAIT((ready) && (!alone || me == SURVIVOR), access)
#define CALL(access) CALL_ONCE(true, access)
/* A call after which the process goes on only if @condition holds. */
#define TRY(condition, access)                                  \
	atomic {                                                \
		CALL(ok = condition; if :: ok -> access :: else fi); \
		if :: ok -> ok = 0 :: else -> goto failed fi    \
	}

#define LED_TO(p) (!alive[p] || !region[p] || (opened[p] == NAMED && region[p] == record))
ALWAYS(one_region, LED_TO(1) && LED_TO(2) && LED_TO(3))

inline revoke(p)
{
	TRY(!(YIELDS_TO_A_PERMIT && permit[p]), permit[p] = 0)
}

inline take_guard()
{
	TRY(!HAS(1, guard[1] == EXCLUSIVE), guard[me] = SHARED)
}

inline remove()
{
	take_guard();
	CALL(permit[me] = 1);
	revoke(me % 3 + 1);
	revoke((me + 1) % 3 + 1);
	TRY(name == opened[me], skip);
	if
	:: opened[me] != TOMBSTONE ->
		TRY(REMOVES_WITHOUT_LOOKING_AGAIN || !OTHERS(live), skip);
		TRY(permit[me] || UNLINKS_BY_NAME,
		    if
		    :: LEAVES_NO_TOMBSTONE -> RENAME(0, IN_A_PERMIT)
		    :: else -> RENAME(TOMBSTONE, UNLINKED)
		    fi)
	:: else
	fi;
	TRY(permit[me] || UNLINKS_BY_NAME,
	    if
	    :: LEAVES_NO_TOMBSTONE
	    :: else -> RENAME(0, UNLINKED)
	    fi;
	    CLOSE)
}

/* Of a live file if @seen, else of one that it has just made. */
inline join()
{
	CALL(ok = seen && VOUCHED);
	if
	:: ok ->
		TRY(RECORDS(seen), skip);
		CALL(live[me] = 1);
		TRY(VOUCHED, skip)
	:: else ->
		if
		:: JOINS_WITHOUT_GUARD
		:: else -> take_guard()
		fi;
		TRY(RECORDS(seen), skip);
		if
		:: !seen -> CALL(seen = me; record = (opened[me] == NAMED -> me : record))
		:: else
		fi;
		CALL(live[me] = 1);
		if
		:: JOINS_WITHOUT_REVOKING
		:: else -> revoke(me % 3 + 1); revoke((me + 1) % 3 + 1)
		fi;
		TRY(opened[me] == NAMED, skip)
	fi;
	CALL(joined[me] = 1; guard[me] = 0; region[me] = seen; seen = 0)
}

proctype process(byte me)
{
	byte seen;
	bit ok, leaving;

again:
	CALL(CLOSE; region[me] = 0; opened[me] = name);
	CALL(ok = opened[me] && OTHERS(live));
	if
	:: ok && leaving -> goto died
	:: ok && !leaving -> TRY(opened[me] == NAMED, seen = record)
	:: else ->
		if
		:: opened[me] -> remove()
		:: else
		fi;
		if
		:: leaving -> goto died
		:: else
		fi;
		TRY(!name, name = NAMED; opened[me] = NAMED)
	fi;
	join();
	if
	:: atomic { me == 1 -> leaving = 1; goto again }
	:: me == 2 -> goto died
	:: atomic { me == SURVIVOR && alone -> alive[1] = 0; alive[2] = 0; goto end }
	:: me == SURVIVOR && !alone -> goto end
	fi;
failed:
	atomic {
		seen = 0;
		if
		:: me != SURVIVOR -> goto died
		:: me == SURVIVOR && !alone -> CLOSE; goto again
		:: me == SURVIVOR && (alone || !deaths_left) ->
			alone = (HAS(1, guard[1] == EXCLUSIVE) -> 1 : alone + 1);
			assert(alone <= 2);
			CLOSE;
			goto again
		fi
	};
died:
	atomic { CLOSE; region[me] = 0; seen = 0; ok = 0; leaving = 0 };
end:
	false
}

proctype old(byte me)
{
	byte seen;
	bit ok, leaving;

failed:
	CALL(CLOSE; region[me] = 0; name = (!name && !leaving -> NAMED : name); opened[me] = name);
	if
	:: !opened[me] || opened[me] == TOMBSTONE -> goto died
	:: else
	fi;
	CALL_ONCE(!OTHERS(guard), guard[me] = EXCLUSIVE);
	TRY(opened[me] != UNLINKED, skip);
	CALL(ok = OTHERS(live));
	if
	:: leaving && !ok -> CALL(RENAME(0, UNLINKED))
	:: leaving && ok
	:: else ->
		CALL(seen = (ok -> record : me); record = (opened[me] == NAMED -> seen : record));
		CALL(live[me] = 1; region[me] = seen; seen = 0);
		CALL(guard[me] = 0; leaving = 1; ok = 0);
		goto failed
	fi;
died:
	atomic { CLOSE; region[me] = 0; seen = 0; ok = 0; leaving = 0 }
}

init
{
	atomic {
		begin();
		if
		:: name = NAMED; record = MEMBERS + 1
		:: skip
		fi;
		if
		:: run old(1)
		:: run process(1)
		fi;
		run one_region(); run process(2); run process(3)
	}
}
