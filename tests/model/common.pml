/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What all models share: members that can be killed, and the lock that lock.pml verifies.
 *
 * A model defines MEMBERS and DEATHS first. Each process has a local `me`, from 1, and a label
 * `died`. Processes with the same `me` are threads, and die together. Memory is sequentially
 * consistent: the barriers that make it so for these variables are not checked here.
 */

/* Which planted bug is on, from $BUG; 0 for none. One verifier thus serves for all. */
byte bug;
byte deaths_left;
bit alive[MEMBERS + 1] = 1;
hidden byte scan;

/* From none to DEATHS, so that the chance to die hides no deadlock. */
inline begin()
{
	c_code { now.bug = atoi(getenv("BUG")); };
	select(deaths_left : 0 .. DEATHS)
}

/* One access to shared memory, once @ready holds. The member may be killed just before it. */
#define AWAIT(ready, access)                                  \
	if                                                    \
	:: d_step { alive[me] && (ready) -> access }          \
	:: atomic {                                           \
		!alive[me] || (deaths_left && me != SURVIVOR) -> \
		deaths_left = deaths_left - alive[me];        \
		alive[me] = 0;                                \
		goto died                                     \
	}                                                     \
	fi
#define STEP(access) AWAIT(true, access)

/* This member is never killed. It comes last, and checks that nothing is left. */
#define SURVIVOR MEMBERS

/* cw_mutex_lock(): @orphaned says that it was taken over. */
#define LOCK(word, orphaned) AWAIT(!word || !alive[word], orphaned = word != 0; word = me)
#define UNLOCK(word) STEP(word = 0)

/* A process that checks @condition in every state. */
#define ALWAYS(name, condition) \
	proctype name() { end: atomic { !(condition) -> assert(condition) } }
