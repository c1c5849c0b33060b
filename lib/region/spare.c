/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Holds that their member has done with, and that have not been dropped yet.
 *
 * A spare is the only hold on a released buffer, kept so that the next allocation needs no lock.
 * Small ones are listed in their process, and large ones in the header, for all members. A hold is
 * left behind if dropping it needed the lock, and that could not be had.
 *
 * The tag of the hold's owner is the truth. Anybody may take such a hold, with a compare-and-swap:
 * the lock's holder to drop it, and others to reuse its buffer while the lock cannot be had. They
 * find it by the marks, so that the search does not grow with the holds that are in use.
 */
#include "region/internal.h"

/* Large spares up to this much stay even when fresh memory is taken, so that sizes can alternate.
 */
#define LARGE_BYTES_KEPT ((uint64_t)16 << 20)

/* Call @each for the holds that word @index of some marks stands for, until it gives true. */
static uint32_t each_marked(struct cw_region *r, unsigned index, uint64_t word,
			    bool (*each)(struct cw_region *r, uint32_t hold, const void *arg),
			    const void *arg)
{
	for (; word; word &= word - 1) {
		uint32_t top = cw_table_top(r, CW_HOLDS);

		for (uint32_t first = (index * 64 + __builtin_ctzll(word)) * CW_MARK_GROUP;
		     first < top; first += CW_MARK_WORDS * 64 * CW_MARK_GROUP)
			for (uint32_t hold = first; hold < MIN(first + CW_MARK_GROUP, top); hold++)
				if (each(r, hold, arg))
					return hold;
	}
	return 0;
}

static uint64_t take_marks(struct cw_marks *marks, unsigned index)
{
	uint64_t *word = &marks->words[index];

	return __atomic_load_n(word, __ATOMIC_SEQ_CST) ? cw_swap(word, 0) : 0;
}

static bool seize_tagged(struct cw_region *r, uint32_t hold, const void *tag)
{
	uint64_t owner = __atomic_load_n(&r->holds[hold].owner, __ATOMIC_SEQ_CST);

	if (cw_owner_tag(owner) == *(const enum cw_owner_tag *)tag)
		cw_hold_seize(r, hold, owner);
	return false;
}

static const enum cw_owner_tag spare_tag = CW_OWNER_SPARE, dropped_tag = CW_OWNER_DROPPED;

/* A death before the marks are set leaves a hold that is reaped with its member. */
void cw_hold_leave_behind(struct cw_region *r, uint32_t hold)
{
	(void)cw_swap(&r->holds[hold].owner, cw_owner(CW_OWNER_DROPPED, r->self.id));
	CW_POINT("hold.left_behind");
	cw_mark(&r->header->dropped, hold);
	(void)cw_swap(&r->header->any_dropped, 1);
	cw_event_signal(r, &r->header->freed);
}

void cw_drop_left_behind(struct cw_region *r)
{
	(void)cw_swap(&r->header->any_dropped, 0);
	for (unsigned index = 0; index < CW_MARK_WORDS; index++)
		each_marked(r, index, take_marks(&r->header->dropped, index), seize_tagged,
			    &dropped_tag);
}

void cw_spares_drop(struct cw_region *r, const uint32_t *holds, unsigned count)
{
	bool locked = count && !cw_lock(r, CW_BRIEFLY);

	for (unsigned i = 0; i < count; i++) {
		if (locked)
			cw_hold_seize(r, holds[i], cw_owner(CW_OWNER_SPARE, r->self.id));
		else if (cw_spare_take(r, holds[i]))
			cw_hold_leave_behind(r, holds[i]);
	}
	if (locked)
		cw_leave(r);
}

/*
 * cw_spare_put() has no barrier between its store and its look at the mark, so one search can clear
 * a mark and miss the spare. Hence each mark serves for two searches.
 */
void cw_spares_collect(struct cw_region *r, bool thoroughly)
{
	struct cw_header *header = r->header;

	cw_large_spares_collect(r, UINT64_MAX);
	for (unsigned index = 0; index < CW_MARK_WORDS; index++) {
		uint64_t word = take_marks(&header->spares, index);
		uint64_t before = header->spares_before.words[index];

		if (word != before)
			cw_store(&header->spares_before.words[index], word);
		each_marked(r, index, thoroughly ? UINT64_MAX : word | before, seize_tagged,
			    &spare_tag);
	}
}

/* Whether the buffer, which only the caller's hold is on, has the memory that @model asks for. */
static bool could_be(const struct cw_context *context, const struct cw_context *model)
{
	return cw_acquire(&context->count) == 1 && context->kind == CW_BUFFER &&
	       context->flags == model->flags && context->pool == model->pool &&
	       context->pages == model->pages &&
	       (model->pages || context->slot_class == model->slot_class);
}

static bool take_if_fit(struct cw_region *r, uint32_t hold, const void *model)
{
	uint64_t owner = cw_acquire(&r->holds[hold].owner);
	bool fit;

	if (cw_owner_tag(owner) != CW_OWNER_SPARE && cw_owner_tag(owner) != CW_OWNER_DROPPED)
		return false;
	cw_guess_begin();
	fit = could_be(cw_held(r, hold), model);
	cw_guess_end();
	if (!fit || !cw_cas(&r->holds[hold].owner, &owner, cw_self(r)))
		return false;
	CW_POINT("spare.found");
	/* The entry may have been used for another in between. */
	if (could_be(cw_held(r, hold), model))
		return true;
	cw_hold_leave_behind(r, hold);
	return false;
}

uint32_t cw_spare_find(struct cw_region *r, const struct cw_context *model)
{
	const struct cw_header *header = r->header;
	uint32_t hold = 0;

	for (unsigned index = 0; index < CW_MARK_WORDS && !hold; index++)
		hold = each_marked(r, index,
				   cw_load(&header->dropped.words[index]) |
					   cw_load(&header->spares.words[index]) |
					   cw_load(&header->spares_before.words[index]),
				   take_if_fit, model);
	return hold;
}

/* Gives their bytes, and in *@room an empty place, or NULL. */
static uint64_t weigh_large(struct cw_region *r, uint64_t **room)
{
	uint64_t pages = 0;

	*room = NULL;
	for (unsigned i = CW_LARGE_SPARES; i--;) {
		uint64_t listed = cw_load(&r->header->large_spares[i]);

		pages += listed >> 32;
		if (!listed)
			*room = &r->header->large_spares[i];
	}
	return pages * CW_PAGE;
}

bool cw_large_spare_put(struct cw_region *r, uint32_t hold)
{
	struct cw_context *context = cw_held(r, hold);
	uint64_t *room, pages = context->pages, bytes = weigh_large(r, &room) + pages * CW_PAGE;

	if (!room || bytes > cw_load(&r->header->settings[COW_SET_WARM_BYTES]))
		return false;
	cw_store(&context->born, (uint32_t)(cw_os_wall_ms() / 1000));
	cw_spare_put(r, hold);
	while (room && !cw_cas(room, &(uint64_t){ 0 }, pages << 32 | hold))
		weigh_large(r, &room);
	CW_POINT("spare.listed");
	if (!room && cw_spare_take(r, hold))
		cw_hold_leave_behind(r, hold);
	return true;
}

static uint32_t listed_hold(const struct cw_region *r, uint64_t listed)
{
	return (uint32_t)listed < cw_table_top(r, CW_HOLDS) ? (uint32_t)listed : 0;
}

/*
 * Whoever empties a place deals with its hold. One that dies in between leaves a spare that only
 * the marks lead to.
 */
uint32_t cw_large_spare_take(struct cw_region *r, uint32_t pages)
{
	for (unsigned i = 0; i < CW_LARGE_SPARES; i++) {
		uint64_t *place = &r->header->large_spares[i], listed = cw_load(place);

		if (listed >> 32 != pages || !cw_cas(place, &listed, 0))
			continue;
		CW_POINT("spare.unlisted");
		if (take_if_fit(r, listed_hold(r, listed), &(struct cw_context){ .pages = pages }))
			return (uint32_t)listed;
	}
	return 0;
}

void cw_large_spares_collect(struct cw_region *r, uint64_t before_ms)
{
	for (unsigned i = 0; i < CW_LARGE_SPARES; i++) {
		uint64_t *place = &r->header->large_spares[i], listed = cw_load(place),
			 since_ms = 0;
		uint32_t hold = listed_hold(r, listed);
		struct cw_context spare = { 0 };

		if (!listed)
			continue;
		if (cw_owner_tag(cw_acquire(&r->holds[hold].owner)) == CW_OWNER_SPARE) {
			cw_guess_begin();
			spare = *cw_held(r, hold);
			cw_guess_end();
			since_ms = spare.born * UINT64_C(1000);
		}
		if (since_ms >= before_ms || !cw_cas(place, &listed, 0))
			continue;
		seize_tagged(r, hold, &spare_tag);
		cw_heap_backdate(r, &spare, since_ms);
	}
}

void cw_large_spares_limit(struct cw_region *r)
{
	uint64_t *room;

	if (weigh_large(r, &room) > LARGE_BYTES_KEPT || !room)
		cw_large_spares_collect(r, UINT64_MAX);
}
