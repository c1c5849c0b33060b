/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Looking up a name without the lock (lib/region/name.c), over lockfree.pml. A publisher replaces
 * the name, or removes it and makes it again, in contexts that are used again, and writes in place
 * whenever it is the sole holder. The reader's bytes are those of the version that it was told, and
 * stay so; it misses the name only if that was removed; and nothing leaks.
 *
 * The chains of bucket.c are one variable here.
 */
#define MEMBERS 3
#define DEATHS 2

byte linked; /* the name that can be found */
/* The count of relinks is a bit: it has risen since the reader looked. */
bit relinked = 1;
/* That a name has its new version already, and still the value from before. */
byte replacing;
#define REPLACEMENT(name, version, value) ((version) << 4 | (name) << 2 | (value))

#define LIVING_NAME(c) (kind[c] == NAME && count[c])
#define ON_DOOM(c) if :: linked == c -> linked = 0; relinked = 1 :: else fi
#define ON_REPAIR replacing = 0; relinked = 1; \
	linked = (LIVING_NAME(1) -> 1 : (LIVING_NAME(2) -> 2 : (LIVING_NAME(3) -> 3 : 0)))
#include "lockfree.pml"

#define HOLDS_ANY_CONTEXT (bug == 5) /* without CW_NAMED */
#define TRUSTS_ITS_HOLD (bug == 6) /* it does not read the name again */
#define IGNORES_REPLACING (bug == 7)
#define READS_VERSION_ONCE (bug == 8)
#define FORGETS_THE_FLOOR (bug == 9) /* a name that is made again counts from the start */

#define PUBLISHER 1
#define READER 2
#define VERSIONS 3

/* Of a buffer, a number that no earlier version has; of a name, its version. */
byte bytes[CONTEXTS + 1];
byte version_floor;
/* For checking only: the bytes of each version, the latest one, and what the reader has. */
byte meaning[VERSIONS + 1], latest = 1, got, got_version;
bit removed;

#define KEEPER(name) FIRST_HOLD(HOLDS_ON, name)
#define PUBLISHED(name) (owner[KEEPER(name)] == LASTING)
#define VALUE_HOLD(name) FIRST_HOLD(OF_CONTEXT, name)

ALWAYS(version_has_its_bytes, !got || !alive[READER] ||
	(kind[target[got]] == BUFFER && bytes[target[got]] == meaning[got_version]))

/* Locked: install() if the name is new, and assign(). */
inline bind()
{
	if
	:: atomic { !linked && FREE_CONTEXT && FREE_HOLD -> TAKE_HOLD };
		context_create(NAME, MEMBER(me));
		STEP(bytes[target[h]] = version_floor; linked = target[h]; h = 0)
	:: else
	fi;
	if
	:: atomic { linked && VALUE_HOLD(linked) -> c = target[VALUE_HOLD(linked)] }
	:: atomic { linked && !VALUE_HOLD(linked) -> TAKE_HOLD }
	:: else
	fi;
	if
	:: c || h ->
		STEP(count[target[mine]] = count[target[mine]] | NAMED;
		     replacing = REPLACEMENT(linked, bytes[linked] + 1, c));
		STEP(bytes[linked]++; latest = bytes[linked]; meaning[latest] = bytes[c]);
		if
		:: c ->
			STEP(count[target[mine]]++);
			STEP(target[VALUE_HOLD(linked)] = target[mine];
			     meaning[latest] = bytes[target[mine]]);
			count_down();
			destroy_all()
		:: else ->
			hold_add(target[mine], CHILD(linked));
			atomic { meaning[latest] = bytes[target[mine]]; h = 0 }
		fi;
		STEP(replacing = 0);
		STEP(h = KEEPER(linked); owner[h] = LASTING; h = 0)
	:: else
	fi
}

#define WRITE bytes[target[mine]] = latest + 1

#define ALLOCATE 0
#define BIND 1
#define RELEASE 2
#define REMOVE 3
#define THEN(call, rest) ((rest) << 2 | (call))
#define DONE 1

proctype publisher(short calls)
{
	byte me = PUBLISHER, mine = 3;
	REGION_LOCALS;

	do
	:: calls == DONE -> break
	:: else ->
		enter();
		if
		:: atomic { calls % 4 == ALLOCATE && FREE_CONTEXT && FREE_HOLD -> TAKE_HOLD };
			context_create(BUFFER, MEMBER(me));
			atomic { mine = h; h = 0; WRITE }
		:: calls % 4 == BIND && mine -> bind()
		:: atomic { calls % 4 == RELEASE -> h = mine; mine = 0 }
		:: calls % 4 == REMOVE ->
			STEP(version_floor = bytes[linked] * !FORGETS_THE_FLOOR;
			     removed = 1; h = KEEPER(linked))
		:: else
		fi;
		if
		:: h -> erase(); destroy_all()
		:: else
		fi;
		STEP(lock = 0; calls = calls / 4);
		if
		:: mine && SOLE(mine) -> STEP(WRITE)
		:: else
		fi
	od;
died:
	atomic { alive[me] = 0; running--; mine = 0; calls = 0; FORGET_LOCALS }
}

/* Into name, version and value. */
inline read_name()
{
	do
	:: STEP(relinked = 0; name = linked; version = 0; value = 0);
		if
		:: !name -> break
		:: else
		fi;
		STEP(version = bytes[name]);
		STEP(seen = replacing);
		STEP(h = (PUBLISHED(name) -> VALUE_HOLD(name) : 0));
		STEP(value = target[h]; h = 0);
		STEP(still = bytes[name] == version || READS_VERSION_ONCE;
		     version = version - (value && seen == REPLACEMENT(name, version, value) &&
					  !IGNORES_REPLACING);
		     seen = 0);
		STEP(still = still && !relinked; relinked = 1);
		if
		:: atomic { still -> still = 0 }; break
		:: else
		fi
	od
}

/* One turn of the loop in cw_name_get(). If that fails, the next is like a new lookup. */
proctype reader()
{
	byte me = READER, name, version, value, seen, before, mine;
	bit inside, still;
	REGION_LOCALS;

	read_name();
	assert(value || removed);
	section_try();
	if
	:: inside && value ->
		/* cw_hold_named() */
		STEP(TAKE_HOLD; before = REPLACEMENT(name, version, value));
		STEP(if
		     :: h && (count[value] > NAMED || (HOLDS_ANY_CONTEXT && count[value])) ->
			count[value]++
		     :: else -> hold_taken[h] = 0; h = 0
		     fi);
		if
		:: h ->
			hold_record(value, MEMBER(me));
			atomic { mine = h; h = 0 };
			if
			:: TRUSTS_ITS_HOLD
			:: else -> read_name()
			fi
		:: else
		fi
	:: else
	fi;
	atomic {
		if
		:: mine && before == REPLACEMENT(name, version, value) ->
			got = mine; got_version = version
		:: else
		fi;
		name = 0; version = 0; value = 0; before = 0; relinked = 1
	};
	STEP(sections[me] = 0; inside = 0);
	STEP(h = mine; mine = 0; got = 0; got_version = 0);
	if
	:: h -> section_try()
	:: else
	fi;
	if
	:: inside -> drop_unless_last(); section_end()
	:: else
	fi;
	if
	:: h -> enter(); erase(); destroy_all(); UNLOCK(lock)
	:: else
	fi;
died:
	atomic {
		alive[me] = 0; running--; got = 0; got_version = 0; relinked = 1;
		name = 0; version = 0; value = 0; seen = 0; before = 0; mine = 0;
		inside = 0; still = 0; FORGET_LOCALS
	}
}

init
{
	atomic {
		begin();
		joined[PUBLISHER] = 1; joined[READER] = 1; running = 2;
		GIVEN(1, 1, NAME, LASTING);
		GIVEN(2, 2, BUFFER, CHILD(1));
		count[2] = count[2] | NAMED;
		linked = 1; bytes[1] = 1; bytes[2] = 1; meaning[1] = 1;
		run checker(); run version_has_its_bytes(); run survivor(); run reader();
		if
		:: /* The third version is in the context of the first. */
			GIVEN(3, 3, BUFFER, MEMBER(PUBLISHER)); bytes[3] = 2;
			run publisher(THEN(BIND, THEN(RELEASE, THEN(ALLOCATE, THEN(BIND, DONE)))))
		:: /* It still has what it published, and writes to that between two names. */
			GIVEN(3, 2, BUFFER, MEMBER(PUBLISHER));
			run publisher(THEN(REMOVE, THEN(BIND, DONE)))
		:: /* The contexts of the name and of its value change places. */
			GIVEN(3, 2, BUFFER, MEMBER(PUBLISHER));
			run publisher(THEN(RELEASE, THEN(REMOVE, THEN(ALLOCATE, THEN(BIND, DONE)))))
		fi
	}
}
