/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Figures about a region. Those that the fast paths would have to keep up are counted on demand. */
#include "region/internal.h"

static uint64_t weight(const struct cw_context *context, enum cow_stat which)
{
	uint8_t kind = cw_load(&context->kind);

	if (which == COW_STAT_BUFFERS)
		return kind == CW_BUFFER || kind == CW_VERSION;
	return kind >= CW_BUFFER && kind <= CW_VIEW ? cw_footprint(context) : 0;
}

/* Spares have been released, as far as users can tell. */
static uint64_t weigh_contexts(const struct cw_region *r, enum cow_stat which)
{
	uint32_t top = cw_table_top(r, CW_CONTEXTS);
	uint64_t all = 0, spare = 0;

	for (uint32_t index = 1; index < top; index++)
		all += weight(&r->contexts[index], which);
	for (uint32_t index = cw_table_top(r, CW_HOLDS); --index;) {
		uint32_t context = cw_load(&r->holds[index].context);

		if (cw_owner_tag(cw_load(&r->holds[index].owner)) == CW_OWNER_SPARE &&
		    context < top)
			spare += weight(&r->contexts[context], which);
	}
	return all - MIN(spare, all);
}

static uint64_t count_holds(const struct cw_region *r, enum cw_owner_tag tag)
{
	uint64_t count = 0;

	for (uint32_t index = cw_table_top(r, CW_HOLDS); --index;)
		count += cw_owner_tag(cw_load(&r->holds[index].owner)) == tag;
	return count;
}

static uint64_t count_members(struct cw_region *r)
{
	uint64_t count = 0;

	for (uint32_t entry = cw_table_top(r, CW_MEMBERS); --entry;) {
		uint64_t id = cw_acquire(&r->members[entry].id);

		count += id && (r->self.id || cw_member_alive(r, id));
	}
	return count;
}

static int read_stat(struct cw_region *r, enum cow_stat which, uint64_t *out)
{
	const struct cw_header *header = r->header;
	const struct cw_pool_state *plain = &header->pools[CW_POOL_PLAIN];
	const struct cw_pool_state *pinned = &header->pools[CW_POOL_PINNED];

	switch (which) {
	case COW_STAT_BUFFERS:
	case COW_STAT_USED:
		*out = weigh_contexts(r, which);
		return 0;
	case COW_STAT_COMMITTED:
		*out = cw_committed(r);
		return 0;
	case COW_STAT_MEMBERS:
		*out = count_members(r);
		return 0;
	case COW_STAT_LIMIT:
		*out = r->identity.limit;
		return 0;
	case COW_STAT_WARM:
		*out = (plain->warm_blocks + pinned->warm_blocks) * CW_HUGE;
		return 0;
	case COW_STAT_NAMES:
		*out = count_holds(r, CW_OWNER_REGION);
		return 0;
	case COW_STAT_TICKETS:
		*out = count_holds(r, CW_OWNER_TICKET);
		return 0;
	case COW_STAT_PINNED:
		*out = pinned->backed_blocks * CW_HUGE;
		return 0;
	case COW_STAT_COPIED:
		*out = cw_load(&header->copied);
		return 0;
	case COW_STAT_REAPED:
		*out = cw_load(&header->reaped);
		return 0;
	case COW_STAT_REPAIRS:
		*out = header->repairs;
		return 0;
	case COW_STAT_LARGEST_FREE:
		*out = cw_heap_longest(r, CW_POOL_PLAIN, CW_VIEW_BACKED) * CW_PAGE;
		return 0;
	case COW_STAT_LOCKER:
		*out = cw_load(&header->lock) >> 1;
		return 0;
	}
	return cw_fail(EINVAL, "region '%s': no statistic has the number %d", r->name, which);
}

int cw_stat(struct cw_region *r, enum cow_stat which, uint64_t *out)
{
	uint64_t token;
	int err;

	if (r->self.id) {
		cw_reap(r, CW_BRIEFLY);
		if (which == COW_STAT_WARM || which == COW_STAT_LARGEST_FREE)
			cw_keep_to_cap(r);
	}
	token = cw_observe(r);
	err = read_stat(r, which, out);
	cw_observed(r, token);
	return err;
}
