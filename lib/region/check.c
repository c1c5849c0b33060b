/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The checker. It writes nothing to the region, and trusts no index before it has checked it, so
 * it also serves for files that may be damaged and for regions that change under an inspector.
 */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "os/bitmap.h"
#include "os/memory.h"
#include "region/backlog.h"
#include "region/internal.h"

#define STILL_TRIES 20
#define STILL_PAUSE_US 5000

#define REQUIRE(condition, ...)                               \
	do {                                                  \
		if (!(condition))                             \
			return cw_fail(EUCLEAN, __VA_ARGS__); \
	} while (0)

struct tally {
	uint32_t holds, children;
	bool published;
};

struct slab_tally {
	uint64_t used[CW_COUNT(((struct cw_slab *)0)->used)];
};

struct block_tally {
	uint64_t used[CW_BLOCK_WORDS];
	uint64_t pins;
};

/* What the derived structures ought to say, worked out in private memory. */
struct survey {
	struct cw_region *r;
	uint32_t top[CW_TABLES];
	struct block_tally *blocks[CW_POOLS];
	struct slab_tally *slabs;
	struct tally *contexts;
	uint32_t names, trash, in_transit;
	uint64_t sections; /* so far, when the check began */
};

static bool in_pool(const struct cw_region *r, unsigned pool, uint64_t offset, uint64_t size)
{
	uint64_t span;

	if (pool >= CW_POOLS || offset < r->layout.pool_offset[pool])
		return false;
	offset -= r->layout.pool_offset[pool];
	span = MIN(r->layout.pool_blocks[pool], cw_table_top(r, CW_BLOCKS + pool)) * CW_HUGE;
	return offset <= span && size <= span - offset;
}

bool cw_context_in_bounds(const struct cw_region *r, const struct cw_context *context)
{
	return context->size <= cw_footprint(context) && context->offset % CW_ALIGN == 0 &&
	       in_pool(r, context->pool, context->offset, cw_footprint(context));
}

static int check_tables(struct survey *s)
{
	const struct cw_region *r = s->r;

	for (int id = 0; id < CW_TABLES; id++) {
		struct cw_table table = r->header->tables[id];

		/* A table that grows meanwhile is backed first. */
		table.top = cw_acquire(&r->header->tables[id].top);
		table.backed = cw_load(&r->header->tables[id].backed);
		REQUIRE(table.top && table.top <= table.backed &&
				table.backed >= cw_table_shapes[id].initial &&
				table.backed <= r->layout.table_capacity[id] &&
				(!cw_is_blocks(id) ||
				 (table.top > 1 && !(table.top & (table.top - 1)))),
			"the table of %s has impossible bounds", cw_table_shapes[id].what);
		REQUIRE(id < CW_BLOCKS || !table.free_count, "the table of %s has no free list",
			cw_table_shapes[id].what);
		s->top[id] = table.top;
	}
	return 0;
}

static int survey_pages(struct survey *s, const struct cw_context *context, uint64_t offset,
			uint64_t pages)
{
	const struct cw_block *blocks = cw_blocks(s->r, context->pool);
	uint64_t page = cw_page_of(s->r, context->pool, offset), end = page + pages;

	REQUIRE(offset % CW_PAGE == 0 && in_pool(s->r, context->pool, offset, pages * CW_PAGE) &&
			end <= s->top[CW_BLOCKS + context->pool] * CW_BLOCK_PAGES,
		"the extent at %" PRIu64 " is outside its pool", offset);
	for (uint64_t next; page < end; page = next) {
		uint32_t index = page / CW_BLOCK_PAGES;
		struct block_tally *tally = &s->blocks[context->pool][index];
		size_t from = page % CW_BLOCK_PAGES, to;

		next = MIN(end, (index + 1) * CW_BLOCK_PAGES);
		to = from + (next - page);
		if (context->kind == CW_PIN) {
			tally->pins++;
			continue;
		}
		REQUIRE(cw_bits_find(tally->used, from, to, true) == to,
			"the extent at %" PRIu64 " overlaps another", offset);
		REQUIRE(blocks[index].backed || context->kind == CW_TRASH ||
				context->flags & CW_HOLEY,
			"the extent at %" PRIu64 " has no memory", offset);
		cw_bits_fill(tally->used, from, to, true);
	}
	return 0;
}

static int survey_slot(struct survey *s, const struct cw_context *context)
{
	struct cw_slab slab;
	uint64_t *used;
	unsigned slot;
	bool first;

	REQUIRE(context->slab < s->top[CW_SLABS] && context->slot_class < CW_CLASSES &&
			!context->pages && !(context->flags & (CW_HOLEY | CW_FILLING)),
		"the slot at %" PRIu64 " is in no slab", context->offset);
	slab = s->r->slabs[context->slab];
	REQUIRE(slab.pool == context->pool && slab.slot_class == context->slot_class,
		"the slot at %" PRIu64 " is not of its slab's kind", context->offset);
	slot = cw_slab_slot(&slab, context->offset);
	used = s->slabs[context->slab].used;
	REQUIRE(slot < cw_slab_slots(&slab) &&
			context->offset == slab.offset + slot * cw_footprint(context) &&
			!cw_bit(used, slot),
		"the slot at %" PRIu64 " is misplaced or taken twice", context->offset);
	first = !cw_bits_count(used, cw_slab_slots(&slab));
	cw_bits_fill(used, slot, slot + 1, true);
	return first ? survey_pages(s, context, slab.offset, CW_SLAB_PAGES) : 0;
}

static int check_name(const struct cw_region *r, const struct cw_context *context)
{
	const struct cw_name *record = cw_bytes(r, context);
	size_t length = context->size - sizeof(*record) - 1;

	REQUIRE(length <= COW_NAME_MAX && strnlen(record->text, length + 1) == length &&
			record->hash == cw_hash(record->text, length) &&
			record->kind <= COW_NAME_TOPIC,
		"the name at %" PRIu64 " is damaged", context->offset);
	return 0;
}

static int survey_context(struct survey *s, uint32_t index)
{
	const struct cw_context context = s->r->contexts[index];
	struct cw_backlog backlog;

	REQUIRE(context.kind < CW_KINDS && context.pool < CW_POOLS, "context %u is of no kind",
		index);
	s->in_transit += cw_in_transit(&context);
	s->trash += context.kind == CW_TRASH && !context.count;
	s->names += context.kind == CW_NAME;
	if (context.kind == CW_SCOPE) {
		REQUIRE(!context.pages && !context.slab && !context.flags, "scope %u has bytes",
			index);
		return 0;
	}
	REQUIRE(context.kind == CW_PIN ?
			!context.slab && !context.flags :
			cw_footprint(&context) && cw_context_in_bounds(s->r, &context),
		"context %u is out of bounds", index);
	if (context.kind == CW_NAME && check_name(s->r, &context))
		return -EUCLEAN;
	REQUIRE(context.kind != CW_TOPIC ||
			(cw_backlog_find(s->r, index, &backlog) && cw_backlog_sound(&backlog)),
		"topic %u is impossible", index);
	return context.slab ? survey_slot(s, &context) :
			      survey_pages(s, &context, context.offset, context.pages);
}

static bool is_live(const struct survey *s, uint64_t context, enum cw_kind kind)
{
	uint8_t found = context && context < s->top[CW_CONTEXTS] ?
				cw_load(&s->r->contexts[context].kind) :
				CW_FREE;

	return found && (!kind || found == kind);
}

static bool is_member(const struct survey *s, uint64_t id, uint32_t *hint)
{
	/* Afresh, because joining needs no lock. */
	uint32_t top = MIN(cw_table_top(s->r, CW_MEMBERS), s->r->header->tables[CW_MEMBERS].backed);

	for (uint32_t tries = 0; id && tries < top; tries++) {
		if (s->r->members[*hint].id == id)
			return true;
		*hint = (*hint + 1) % top;
	}
	return false;
}

static bool owner_exists(const struct survey *s, const struct cw_hold *hold, uint32_t *hint)
{
	uint64_t value = cw_owner_value(hold->owner);

	switch (cw_owner_tag(hold->owner)) {
	case CW_OWNER_MEMBER:
	case CW_OWNER_SPARE:
	case CW_OWNER_DROPPED:
		return is_member(s, value, hint);
	case CW_OWNER_REGION:
		return !value && is_live(s, hold->context, CW_NAME);
	case CW_OWNER_CONTEXT:
		return is_live(s, value, CW_FREE) && value != hold->context;
	case CW_OWNER_TICKET:
		return value <= s->r->header->serial &&
		       (!hold->link || is_live(s, hold->link, CW_SCOPE));
	case CW_OWNER_ITEM:
		return is_live(s, cw_low_context(value), CW_QUEUE) ||
		       is_live(s, cw_low_context(value), CW_TOPIC);
	default:
		return false;
	}
}

/* Ending a name or a scope goes through its one hold, and looking up a name through its child. */
static bool may_own(enum cw_owner_tag tag, enum cw_kind kind)
{
	return (kind != CW_NAME && kind != CW_SCOPE) || tag == CW_OWNER_MEMBER ||
	       tag == CW_OWNER_REGION || (kind == CW_NAME && tag == CW_OWNER_DROPPED);
}

static int check_keepers(const struct survey *s)
{
	for (uint32_t index = 1; index < s->top[CW_CONTEXTS]; index++) {
		struct tally tally = s->contexts[index];

		if (!is_live(s, index, CW_NAME) && !is_live(s, index, CW_SCOPE))
			continue;
		REQUIRE(tally.holds <= 1, "context %u has %u keepers", index, tally.holds);
		REQUIRE(tally.children <= 1 && tally.children >= tally.published,
			"name %u has %u values", index, tally.children);
	}
	return 0;
}

static bool member_is_possible(const struct cw_region *r, const struct cw_member *member)
{
	bool working = cw_in_section(member);
	uint64_t id = cw_acquire(&member->id);

	return id <= cw_last_member(r) && (id || !working);
}

/* An entry may be used again, in sections, while it is read. */
static struct cw_hold read_hold(const struct cw_hold *entry)
{
	struct cw_hold hold;

	do
		hold = (struct cw_hold){ cw_acquire(&entry->owner), cw_acquire(&entry->context),
					 cw_acquire(&entry->link) };
	while (hold.owner != cw_load(&entry->owner));
	return hold;
}

/* What must hold at every instruction, and so even after a death under the lock. */
static int check_truth(struct survey *s)
{
	const struct cw_region *r = s->r;
	uint64_t locker = cw_acquire(&r->header->lock) >> 1, last = cw_last_member(r);
	uint32_t hint = 0;
	int err = 0;

	REQUIRE(locker <= last && last < CW_MEMBER_IDS / 2,
		"its lock or its count of members is impossible");
	REQUIRE(r->header->serial < CW_NUMBER_MAX, "its count of tickets is impossible");

	/* Past the top too: raising it clears nothing. */
	for (uint32_t index = 1; index < cw_load(&r->header->tables[CW_MEMBERS].backed); index++)
		REQUIRE(member_is_possible(r, &r->members[index]),
			"member %u has an id not yet given out, or works without one", index);
	for (int pool = 0; pool < CW_POOLS; pool++)
		for (uint32_t index = 0; index < s->top[CW_BLOCKS + pool]; index++)
			REQUIRE(cw_blocks(r, pool)[index].backed <=
					(index < r->layout.pool_blocks[pool]),
				"block %u is in no known state", index);
	for (uint32_t index = 1; index < s->top[CW_CONTEXTS] && !err; index++)
		if (cw_table_in_use(r, CW_CONTEXTS, index))
			err = survey_context(s, index);
	for (uint32_t index = 1; index < s->top[CW_HOLDS] && !err; index++) {
		struct cw_hold hold = read_hold(&r->holds[index]);

		if (!hold.owner)
			continue;
		REQUIRE(is_live(s, hold.context, CW_FREE), "hold %u refers to nothing", index);
		REQUIRE(owner_exists(s, &hold, &hint), "hold %u has no owner", index);
		REQUIRE(may_own(cw_owner_tag(hold.owner), r->contexts[hold.context].kind),
			"hold %u has the wrong kind of owner", index);
		s->contexts[hold.context].holds++;
		s->contexts[hold.context].published |= cw_owner_tag(hold.owner) == CW_OWNER_REGION;
		if (cw_owner_tag(hold.owner) == CW_OWNER_CONTEXT &&
		    cw_owner_value(hold.owner) < s->top[CW_CONTEXTS])
			s->contexts[cw_owner_value(hold.owner)].children++;
	}
	return err ? err : check_keepers(s);
}

static int check_context(struct survey *s, uint32_t index)
{
	const struct cw_region *r = s->r;
	const struct cw_context context = r->contexts[index];
	struct tally tally = s->contexts[index];
	uint32_t child = context.children;

	REQUIRE(cw_count(&context) == tally.holds, "context %u counts %u holds and has %u", index,
		cw_count(&context), tally.holds);
	REQUIRE(tally.holds || context.kind == CW_TRASH, "context %u is held by nothing", index);
	if (context.kind == CW_NAME || context.kind == CW_SCOPE)
		REQUIRE(context.keeper < s->top[CW_HOLDS] && r->holds[context.keeper].owner &&
				r->holds[context.keeper].context == index,
			"context %u does not know its keeper", index);
	for (; tally.children; tally.children--, child = r->holds[child].link)
		REQUIRE(child && child < s->top[CW_HOLDS] &&
				r->holds[child].owner == cw_owner(CW_OWNER_CONTEXT, index),
			"context %u has lost a child", index);
	REQUIRE(!child, "context %u has a child that is not its own", index);
	return 0;
}

/* Take the entries of the list from @index on off *@unused. */
static int follow_free(const struct survey *s, enum cw_table_id id, uint32_t index,
		       uint32_t *unused)
{
	for (; index; index = *cw_table_link(s->r, id, index))
		REQUIRE((*unused)-- && index < s->top[id] && !cw_table_in_use(s->r, id, index),
			"the list of free %s is broken", cw_table_shapes[id].what);
	return 0;
}

/* Two lists that share an entry share their end. */
static bool lists_meet(const struct survey *s, uint32_t stack)
{
	uint32_t ends[] = { stack, s->r->header->tables[CW_HOLDS].first_free };

	for (int i = 0; i < 2; i++)
		for (uint32_t steps = s->top[CW_HOLDS], next; ends[i] && steps--; ends[i] = next)
			if (!(next = cw_load(&s->r->holds[ends[i]].link)) ||
			    next >= s->top[CW_HOLDS])
				break;
	return ends[0] == ends[1];
}

static int check_free_list(const struct survey *s, enum cw_table_id id)
{
	const struct cw_table *table = &s->r->header->tables[id];
	uint32_t stack = id == CW_HOLDS ? cw_load(&s->r->header->free_holds) : 0;
	uint32_t unused = 0, listed = table->free_count;
	int err;

	for (uint32_t entry = 1; entry < s->top[id]; entry++)
		unused += !cw_table_in_use(s->r, id, entry);
	REQUIRE(listed <= unused, "free %s are miscounted", cw_table_shapes[id].what);
	unused -= listed;
	if ((err = follow_free(s, id, table->first_free, &listed)) ||
	    (err = follow_free(s, id, stack, &unused)))
		return err;
	REQUIRE(!listed && !unused && !(stack && lists_meet(s, stack)), "free %s are miscounted",
		cw_table_shapes[id].what);
	return 0;
}

static int check_context_lists(struct survey *s)
{
	const struct cw_region *r = s->r;

	REQUIRE(s->names == r->header->names, "names are miscounted");
	for (uint32_t index = 0; index < s->top[CW_BUCKETS]; index++) {
		const uint32_t *bucket = cw_table_link(r, CW_BUCKETS, index);

		for (uint32_t at = *bucket; at; at = r->contexts[at].next) {
			const struct cw_name *record;
			struct cw_context context;

			REQUIRE(is_live(s, at, CW_NAME) && s->names--, "a list of names is broken");
			context = r->contexts[at];
			record = cw_context_in_bounds(r, &context) ? cw_bytes(r, &context) : NULL;
			REQUIRE(record && cw_bucket_of(r, record->hash) == bucket,
				"name %u is in the wrong list", at);
		}
	}
	REQUIRE(!s->names, "%u names cannot be found", s->names);
	for (uint32_t at = r->header->trash; at; at = r->contexts[at].next)
		REQUIRE(is_live(s, at, CW_TRASH) && !r->contexts[at].count && s->trash--,
			"the list of trash is broken");
	REQUIRE(!s->trash && s->in_transit == r->header->in_transit, "trash is miscounted");
	return 0;
}

static int check_slabs(const struct survey *s)
{
	const struct cw_region *r = s->r;
	uint32_t partial = 0;

	for (uint32_t index = 1; index < s->top[CW_SLABS]; index++) {
		const struct cw_slab slab = r->slabs[index];
		const uint64_t *used = s->slabs[index].used;

		REQUIRE(slab.taken == cw_bits_count(used, 8 * sizeof(slab.used)) &&
				(!slab.taken || (slab.slot_class < CW_CLASSES &&
						 !memcmp(used, slab.used, sizeof(slab.used)))),
			"slab %u is wrong about its slots", index);
		partial += slab.taken && slab.taken < cw_slab_slots(&slab);
	}
	for (unsigned list = 0; list < CW_POOLS * CW_CLASSES; list++) {
		uint32_t at = r->header->pools[list / CW_CLASSES].partial[list % CW_CLASSES];

		for (uint32_t previous = 0; at; previous = at, at = r->slabs[at].next) {
			struct cw_slab slab;

			REQUIRE(at < s->top[CW_SLABS] && partial--, "a list of slabs is broken");
			slab = r->slabs[at];
			REQUIRE(slab.previous == previous && slab.pool == list / CW_CLASSES &&
					slab.slot_class == list % CW_CLASSES && slab.taken &&
					slab.taken < cw_slab_slots(&slab),
				"slab %u is in the wrong list", at);
		}
	}
	REQUIRE(!partial, "%u slabs with room cannot be found", partial);
	return 0;
}

static int check_pool(const struct survey *s, enum cw_pool pool)
{
	const struct cw_block *blocks = cw_blocks(s->r, pool);

	for (uint32_t index = 0; index < s->top[CW_BLOCKS + pool]; index++)
		REQUIRE(blocks[index].pins == s->blocks[pool][index].pins &&
				!memcmp(blocks[index].used, s->blocks[pool][index].used,
					sizeof(blocks[index].used)),
			"block %u is wrong about its pages", index);
	REQUIRE(cw_heap_consistent(s->r, pool), "the summary of free pages is wrong");
	return 0;
}

/* What sections change can be judged only if there was none meanwhile. */
static int check_holds(struct survey *s)
{
	int err = check_free_list(s, CW_HOLDS);

	for (uint32_t index = 1; index < s->top[CW_CONTEXTS] && !err; index++)
		if (cw_table_in_use(s->r, CW_CONTEXTS, index))
			err = check_context(s, index);
	cw_fence(__ATOMIC_ACQUIRE);
	return s->sections != UINT64_MAX && s->sections == cw_sections_so_far(s->r) ? err : 0;
}

static int check_derived(struct survey *s)
{
	int err = check_holds(s);

	if (!err)
		err = check_context_lists(s);
	if (!err)
		err = check_slabs(s);
	if (!err && !(err = check_free_list(s, CW_CONTEXTS)))
		err = check_free_list(s, CW_SLABS);
	for (int pool = 0; pool < CW_POOLS && !err; pool++)
		err = check_pool(s, pool);
	return err;
}

static int check(struct cw_region *r, bool derived)
{
	struct survey s = { .r = r, .sections = cw_sections_so_far(r) };
	int err = check_tables(&s);
	char *memory;
	size_t size;

	if (err)
		return err;
	size = (size_t)(s.top[CW_BLOCKS] + s.top[CW_BLOCKS + 1]) * sizeof(struct block_tally) +
	       s.top[CW_SLABS] * sizeof(*s.slabs) + s.top[CW_CONTEXTS] * sizeof(*s.contexts);
	/* Not from malloc, which may be the preload and want the lock. */
	err = cw_os_map(-1, 0, size, CW_MAP_ANONYMOUS, &memory);
	if (err)
		return err;
	s.blocks[0] = (struct block_tally *)memory;
	s.blocks[1] = s.blocks[0] + s.top[CW_BLOCKS];
	s.slabs = (struct slab_tally *)(s.blocks[1] + s.top[CW_BLOCKS + 1]);
	s.contexts = (struct tally *)(s.slabs + s.top[CW_SLABS]);
	err = check_truth(&s);
	if (!err && derived)
		err = check_derived(&s);
	cw_os_unmap(memory, size);
	return err;
}

static int verdict(const struct cw_region *r, int err)
{
	if (err == -EUCLEAN)
		cw_set_error("damaged: %s", cow_last_error());
	return err ? cw_region_failed(r, err) : 0;
}

/* Without the lock: -EBUSY if anything changed meanwhile. */
static int check_from_outside(struct cw_region *r)
{
	uint64_t epoch = cw_acquire(&r->header->epoch), lock = cw_acquire(&r->header->lock);
	int err = check(r, !lock && !cw_load(&r->header->frozen));

	cw_fence(__ATOMIC_ACQUIRE);
	if (cw_acquire(&r->header->lock) >> 1 != lock >> 1 || cw_load(&r->header->epoch) != epoch ||
	    (err && lock && cw_member_alive(r, lock >> 1)))
		return cw_fail(EBUSY, "it does not hold still; check it as a member");
	return err;
}

int cw_check(struct cw_region *r)
{
	int err;

	if (r->self.id) {
		err = cw_lock(r, CW_PATIENTLY);
		if (err)
			return verdict(r, err);
		cw_guess_begin();
		err = check(r, true);
		cw_guess_end();
		cw_unlock(r);
		return verdict(r, err);
	}
	for (int tries = 1; (err = check_from_outside(r)) == -EBUSY && tries < STILL_TRIES; tries++)
		usleep(STILL_PAUSE_US);
	return verdict(r, err);
}

int cw_check_idle(struct cw_region *r)
{
	int err = check_from_outside(r);

	return verdict(r, err == -EBUSY ? 0 : err);
}
