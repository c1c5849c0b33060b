/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * An inspection is one view of a region from outside: the library's survey of who holds what, and
 * what /proc says of each member. The commands that only report start from one.
 */
#ifndef COWSHM_TOOL_INSPECTION_H
#define COWSHM_TOOL_INSPECTION_H

#include "regions/calls.h"

/* What keeps a process from running: its word in JSON, its name in a sentence, and the way out. */
struct stop {
	const char *key, *cause, *remedy;
};

/* A member, as this process sees it. */
struct process {
	const struct cow_member *member;
	int pid;		 /* in this pid namespace; 0 if it is dead or out of sight */
	const char *state;	 /* "running", "stopped" or "dead" */
	const struct stop *stop; /* NULL unless it is stopped */
	char *text, *json;	 /* as a holder */
};

struct inspection {
	cow_region *region;
	cow_survey *survey;
	const struct cow_survey_info *totals;
	struct process *processes;    /* by the member's index */
	const struct process *locker; /* the one inside the region's lock, or NULL */
};

/* inspection.c: those that return int give a status, and have complained. */

/* Close the inspection also if this fails. */
int inspection_open(struct inspection *inspection, const char *name);
/*
 * One that is good only for lock_json() and lock_warning(), and costs nothing while the lock is
 * free. It takes over @region, which is open for inspection.
 */
int inspection_of_lock(struct inspection *inspection, cow_region *region);
void inspection_close(struct inspection *inspection);
/* Find NAME, or else @ID. *@binding is NULL for the latter. */
int inspection_find(const struct inspection *inspection, const char *name,
		    const struct cow_object **object, const struct cow_binding **binding);
/* Complain if the survey had to leave anything out. */
int complain_of_damage(const struct inspection *inspection);

json_t *process_json(const struct process *process);
/* The process inside the region's lock as JSON, or null. */
json_t *lock_json(const struct inspection *inspection);
/* A line, to free, if the process inside the lock is stopped or out of sight. Else NULL. */
char *lock_warning(const struct inspection *inspection);

enum state {
	STATE_ABANDONED,
	STATE_FILLING,
	STATE_IN_FLIGHT,
	STATE_EXCLUSIVE,
	STATE_SHARED,
	STATE_WRITE_THROUGH,
};

enum state state_of(const struct inspection *inspection, const struct cow_object *object);
const char *state_name(enum state state);

/* process.c */

struct text proc_path(int pid, const char *file);
/* Fill in @process->pid, ->state and ->stop. */
void process_find(struct process *process);

/* script.c: what a Python process runs, as a path or "-m MODULE", to free. Else NULL. */
char *process_script(int pid);

#endif
