/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * From format 1 to format 2. All that format 2 adds starts as zeros, so no table changes. But a
 * library of format 1 counts holds without atomics, so the two must never be members together.
 *
 * Such a library refuses the new version. To stop one that has read the old version already, the
 * migrating process first makes the count of members negative: the id that is drawn from it then is
 * no byte that can be locked. Only after that does it look whether anybody has got in.
 */
#include "region/internal.h"

static int refuse(struct cw_region *r)
{
	return cw_fail(EPROTONOSUPPORT,
		       "region '%s': it is of format version 1, and in use by a program with an "
		       "older library; it is migrated to version %d once that has ended",
		       r->name, CW_FORMAT_VERSION);
}

/* Ids from here back may belong to processes that are joining, and have no entry yet. */
static bool any_joining(struct cw_region *r, uint64_t last)
{
	for (uint64_t id = last; id && last - id < CW_MEMBERS_MAX; id--)
		if (cw_member_alive(r, id))
			return true;
	return false;
}

/* Format 1 left the pids of past members in their entries. */
static void forget_pids(struct cw_region *r)
{
	for (uint32_t entry = cw_table_top(r, CW_MEMBERS); --entry;) {
		struct cw_member *member = &r->members[entry];
		uint32_t pid = cw_acquire(&member->pid);

		if (!cw_acquire(&member->id))
			cw_cas(&member->pid, &pid, 0);
	}
}

int cw_migrate(struct cw_region *r)
{
	struct cw_header *header = r->header;

	if (r->identity.version == CW_FORMAT_VERSION)
		return 0;
	if (!cw_any_member(r)) {
		uint64_t last = cw_sub(&header->last_member, CW_MEMBER_IDS + 1) & CW_MEMBER_IDS;

		CW_POINT("migrate.closed");
		if (any_joining(r, last) || cw_any_member(r)) {
			cw_add(&header->last_member, CW_MEMBER_IDS + 1);
		} else {
			forget_pids(r);
			cw_release(&header->identity.version, CW_FORMAT_VERSION);
		}
	}
	/* The members may be of this format, after another process has just done the same. */
	if (cw_acquire(&header->identity.version) != CW_FORMAT_VERSION)
		return refuse(r);
	r->identity.version = CW_FORMAT_VERSION;
	return 0;
}
