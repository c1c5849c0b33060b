/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Locks on bytes of a file that last as long as an address space, and so stand for its life. */
#ifndef CW_OS_ANCHOR_H
#define CW_OS_ANCHOR_H

#include <sys/types.h>

#include "os/util.h"

/*
 * Lock one byte for an open file description. @type is F_RDLCK, F_WRLCK or F_UNLCK. It never
 * waits: -EBUSY if another description is in the way.
 */
int cw_os_lock_byte(int fd, uint64_t byte, short type);
/* 1 if another description locks any of @count bytes, 0 if none does, or a negative errno. */
int cw_os_locked(int fd, uint64_t first, uint64_t count);

/*
 * Prove that the file's locks and inode number are the same for all its descriptions. Gives 1 if
 * the file is stacked: its mappings are of a file underneath, and keep none of its locks. It writes
 * nothing, and @fd may be read-only.
 */
int cw_os_probe_locks(int fd);

/*
 * Without a descriptor: call @each with the first byte of every write lock that /proc/locks shows
 * on a file. Gives true if none can have been missed.
 */
bool cw_os_list_locks(dev_t device, ino_t inode, void (*each)(uint64_t byte, void *arg), void *arg);
/* Whether a process can be seen to have an anchor in a file with this inode number. */
bool cw_os_has_anchor(pid_t pid, ino_t inode);
/* Whether no process has this pid, or only a zombie. In doubt, one has. */
bool cw_os_ended(pid_t pid);

/* All zero if there is none. */
struct cw_anchor {
	char *page; /* the file's first */
	/* For a stacked file. */
	int socket;	       /* has the description in its queue, until cw_os_anchor_secure() */
	unsigned long request; /* keeps the socket from then on */
	pid_t owner;	       /* of the request, which a fork does not pass on */
};

/* Keep @fd's description, and so its locks. A child that is forked next keeps it too. */
int cw_os_anchor(int fd, bool stacked, struct cw_anchor *anchor);
/* From now on the anchor needs no descriptor, and ends with cw_os_anchor_drop(), exit or exec. */
int cw_os_anchor_secure(struct cw_anchor *anchor);
void cw_os_anchor_drop(struct cw_anchor *anchor);

#endif
