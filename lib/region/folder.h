/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The folder of plain names. No change to it waits. -EAGAIN says that another process changed
 * something, and -EBUSY that one of libcowshm 0.1 is in the way: start again from the name.
 */
#ifndef CW_REGION_FOLDER_H
#define CW_REGION_FOLDER_H

#include "os/anchor.h"
#include "region/format.h"

/* What a name led to when it was looked up. */
struct cw_entry {
	int folder;
	const char *name;
	int fd; /* or -ENOENT, or -ELOOP for a tombstone */
	struct cw_record record;
	bool live;
};

/* The one at @path, or with NULL the user's own, made if need be. */
int cw_folder_open(const char *path);
/* Clear away what killed processes left. */
void cw_folder_sweep(int folder, void (*tidy)(int folder, const char *name));

int cw_entry_open(struct cw_entry *entry, int folder, const char *name);
void cw_entry_close(const struct cw_entry *entry);
/* Give a missing name to the memfd with @inode, and join it. */
int cw_entry_place(const struct cw_entry *entry, uint64_t inode, struct cw_anchor *anchor);
/* Keep a name alive. The caller has its memfd open, and secures the anchor. */
int cw_entry_join(const struct cw_entry *entry, struct cw_anchor *anchor);
/* From now on a missing lock alone does not make it stale. */
int cw_entry_distrust(const struct cw_entry *entry);
/* Make the name missing, unless it has become live since it was looked up. */
int cw_entry_remove(const struct cw_entry *entry);

/* offer.c */

/* Say where the member in entry @member of the region serves its memfd. */
int cw_entry_offer(const struct cw_entry *entry, uint32_t member, const struct cw_offer *offer);
/*
 * Open the memfd through such a member. This alone waits, for up to a second: -ETIMEDOUT if those
 * that were asked have not answered, and -ENOENT if there is none.
 */
int cw_entry_ask(const struct cw_entry *entry, int flags);

#endif
