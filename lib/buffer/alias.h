/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Second mappings of blocks of the pinned pool. All of this runs with fork blocked. */
#ifndef CW_BUFFER_ALIAS_H
#define CW_BUFFER_ALIAS_H

#include "buffer/buffer.h"

/* Registering again over this many times a buffer's size would cost more than it is likely to save.
 */
#define CW_ABSORB_FACTOR 32

struct cw_alias {
	cow_region *region;
	char *start;
	uint64_t offset; /* in the file */
	size_t size;
	/* The rest is alias.c's. */
	struct cw_alias *next;
	uint32_t hold;	/* a pin, if it was made wider than its first buffer */
	unsigned users; /* mappings, and transfers that have held them */
	bool registered;
};

/* The most that CUDA is given to register at once. Tests lower it. */
extern size_t cw_registration_max;

/* Where @alias shows the byte that the window has at @in_window. */
static inline char *cw_alias_address(const struct cw_alias *alias, const char *in_window)
{
	return alias->start + (in_window - alias->region->core.window - alias->offset);
}

/* Become a user of an alias that has all of a pinned buffer. */
int cw_alias_take(const struct cw_proxy *proxy, struct cw_alias **out);
/* One more user, for a caller that is one. NULL is ignored by both. */
struct cw_alias *cw_alias_get(struct cw_alias *alias);
void cw_alias_put(struct cw_alias *alias);

/* For a user that has registered it: keep it mapped, and prefer it for later buffers. */
void cw_alias_keep(struct cw_alias *alias);
/* If it has no user, see to it that it gets none. Then unregister it, and cw_alias_destroy() it. */
bool cw_alias_close(struct cw_alias *alias);
void cw_alias_destroy(struct cw_alias *alias);

/* Unmap those that have no user and no registration. */
void cw_aliases_trim(cow_region *region);
/* In a forked child: forget them all, and make the pointers into them fault. */
void cw_aliases_revoke(cow_region *region);

#endif
