/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Inputs for the region target, as edits to named fields, so that they outlast a new layout. */
#include <string.h>

#include "fuzz/region.h"
#include "mapping/mapping.h"
#include "sync/format.h"

#define EDITS_MAX 4

#define EDIT(operation, field, value) fuzz_edit_at(&(field), FUZZ_##operation, value)
#define SEED(options, expected, ...)                                       \
	seed(sink, options, expected, (struct fuzz_edit[]){ __VA_ARGS__ }, \
	     sizeof((struct fuzz_edit[]){ __VA_ARGS__ }))

static void seed(fuzz_sink *sink, uint8_t options, int expected, const struct fuzz_edit *edits,
		 size_t size)
{
	uint8_t input[1 + EDITS_MAX * sizeof(*edits)] = { options };

	CHECK(size < sizeof(input));
	memcpy(input + 1, edits, size);
	sink(input, 1 + size, expected);
}

static struct cw_context *value_of(const char *name)
{
	struct cw_region *r = (struct cw_region *)fuzz_sample();
	uint32_t context = cw_name_value(r, name);

	CHECK(context);
	return &r->contexts[context];
}

static void *bytes_of(const char *name)
{
	return cw_bytes(fuzz_sample(), value_of(name));
}

static void of_the_file(fuzz_sink *sink, const struct cw_header *header)
{
	const struct cw_identity *identity = &header->identity;

	SEED(0, 0, EDIT(SET_64, header->copied, 1));
	SEED(FUZZ_DEAD_OWNER, 0, EDIT(SET_32, header->trash, 1));
	SEED(0, -EUCLEAN, EDIT(SET_32, header->trash, 1));
	SEED(0, -EMEDIUMTYPE, EDIT(FLIP, identity->magic[0], 0));
	SEED(0, -EPROTONOSUPPORT, EDIT(ADD_32, identity->version, 1));
	SEED(0, -EUCLEAN, EDIT(FLIP, identity->id[0], 0));
	SEED(FUZZ_FIX_CHECKSUM, 0, EDIT(FLIP, identity->id[0], 0));
	SEED(FUZZ_FIX_CHECKSUM, -EUCLEAN, EDIT(SET_32, identity->limit, 1 << 20));
	SEED(FUZZ_TRUNCATE, -EUCLEAN, EDIT(SET_32, header->copied, 1 << 20));
	SEED(FUZZ_TRUNCATE, -EUCLEAN, EDIT(SET_32, header->copied, 100));
}

/* The hold that a name has on its value. */
static struct cw_hold *binding_of(const char *name)
{
	const struct cw_region *r = fuzz_sample();
	struct cw_hold *hold = r->holds;

	while (cw_owner_tag(hold->owner) != CW_OWNER_CONTEXT ||
	       &r->contexts[hold->context] != value_of(name) ||
	       r->contexts[cw_owner_value(hold->owner)].kind != CW_NAME)
		hold++;
	return hold;
}

static void of_objects(fuzz_sink *sink, uint8_t options)
{
	const struct cw_version *version = bytes_of("layered");
	const struct cw_ring *ring = bytes_of("queue");
	const struct cw_set *set = bytes_of("counts");

	SEED(options, -EUCLEAN, EDIT(ADD_32, value_of("base")->pages, 1));
	SEED(options, -EUCLEAN, EDIT(SET_8, value_of("plain")->kind, CW_VERSION));
	SEED(options, -EUCLEAN, EDIT(SET_32, binding_of("plain")->context, 0));
	SEED(options, -EUCLEAN, EDIT(ADD_32, version->runs[1].chunk_page, 1));
	SEED(options, -EUCLEAN, EDIT(SET_64, *(uint64_t *)bytes_of("slice"), 16 * CW_PAGE));
	SEED(options, -EUCLEAN, EDIT(SET_32, ring->slots[2].hold, 1));
	SEED(options, -EUCLEAN, EDIT(ADD_32, set->stretches[0].nodes, 1));
}

/* Damage that gets past simpler checks, and can hang a member or leave the region broken. */
static void findings(fuzz_sink *sink, const struct cw_region *r)
{
	const struct cw_hold *plain = binding_of("plain"), *pinned = binding_of("pinned");
	const uint32_t name = cw_owner_value(plain->owner), other = cw_owner_value(pinned->owner);
	const struct cw_hold *keeper = &r->holds[r->contexts[name].keeper];
	const uint32_t next_member = (r->header->last_member + 1) << 1;
	const struct cw_ring *ring = bytes_of("queue");
	const struct cw_set *set = bytes_of("counts");
	/* After the table of stretches, and the one large cell. */
	const struct cw_claims *claims =
		(const void *)((const uint64_t *)&set->stretches[set->stretch_count] + 1);

	SEED(FUZZ_DEAD_OWNER, -EUCLEAN, EDIT(SET_64, plain->owner, 0));
	SEED(FUZZ_DEAD_OWNER, -EUCLEAN, EDIT(SET_32, keeper->context, other));
	SEED(FUZZ_DEAD_OWNER, -EUCLEAN,
	     EDIT(SET_OWNER, keeper->owner, CW_OWNER_CONTEXT | other << 8));
	SEED(0, -EUCLEAN, EDIT(SET_OWNER, keeper->owner, CW_OWNER_TICKET | 1 << 8),
	     EDIT(SET_32, keeper->link, 0));
	SEED(0, -EUCLEAN, EDIT(SET_64, r->members[1].id, -2));
	SEED(0, -EUCLEAN, EDIT(SET_64, r->header->serial, -1));
	SEED(0, -EUCLEAN, EDIT(SET_64, r->header->free_holds, 1 << 30));
	SEED(0, -EUCLEAN, EDIT(SET_64, r->header->free_holds, plain - r->holds));
	SEED(0, 0, EDIT(SET_64, r->members[1].sections, 1),
	     EDIT(SET_64, r->header->free_holds, 1 << 30));
	SEED(0, 0, EDIT(SET_32, r->header->frozen, 1), EDIT(SET_32, r->contexts[name].children, 0));
	SEED(0, 0, EDIT(SET_64, r->header->large_spares[0], -1),
	     EDIT(SET_64, r->header->relinks, 1));
	SEED(0, -EUCLEAN, EDIT(SET_64, r->header->lock, next_member));
	SEED(0, -EUCLEAN, EDIT(SET_64, ring->sides[CW_PRODUCING].lock, next_member));
	SEED(0, -EUCLEAN, EDIT(SET_64, ring->sides[CW_CONSUMING].lock, next_member));
	SEED(0, -EUCLEAN, EDIT(SET_64, claims->lock, next_member));
	for (uint32_t index = 1; index < cw_table_top(r, CW_CONTEXTS); index++)
		if (r->contexts[index].kind == CW_NAME)
			SEED(0, -EUCLEAN, EDIT(SET_64, r->contexts[index].offset, -4096));
	/* The dead member's, however, are taken over. */
	SEED(0, 0, EDIT(SET_64, ring->sides[CW_CONSUMING].lock, next_member - 2),
	     EDIT(SET_64, claims->lock, next_member - 2));
}

void fuzz_region_seeds(fuzz_sink *sink)
{
	of_the_file(sink, fuzz_sample()->header);
	of_objects(sink, 0);
	of_objects(sink, FUZZ_DEAD_OWNER);
	findings(sink, fuzz_sample());
}
