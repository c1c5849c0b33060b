/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Contexts and the holds on them: the truth from which all else is derived.
 *
 * Two orders keep it sound at every instruction. A context exists before its first hold, and
 * outlasts both its last hold and the holds that it owns; one left without holds is ended by
 * repair. And a count goes up before its hold is recorded, and down after it is gone, because a
 * sole holder reads the count without the lock, and writes in place if it is 1.
 */
#include "region/internal.h"

/* Atomic, as is counting down, because sections change counts too. */
static void count_up(struct cw_context *context)
{
	cw_add(&context->count, 1);
	CW_POINT("hold.counted");
}

void cw_hold_record(struct cw_region *r, uint32_t hold, uint32_t context, uint64_t owner)
{
	bool child = cw_owner_tag(owner) == CW_OWNER_CONTEXT;
	uint32_t *siblings = &r->contexts[child ? cw_owner_value(owner) : 0].children;

	cw_store(&r->holds[hold].context, context);
	r->holds[hold].link = child ? *siblings : 0;
	CW_POINT("hold.aimed");
	/* Pairs with the swap in cw_spare_take(), on behalf of a stale cache entry. */
	cw_release(&r->holds[hold].owner, owner);
	CW_POINT("hold.recorded");
	if (!child)
		return;
	cw_release(siblings, hold);
	CW_POINT("hold.adopted");
}

uint32_t cw_hold_add(struct cw_region *r, uint32_t context, uint64_t owner)
{
	uint32_t hold = cw_table_take(r, CW_HOLDS);

	count_up(&r->contexts[context]);
	cw_hold_record(r, hold, context, owner);
	return hold;
}

uint32_t cw_context_create(struct cw_region *r, const struct cw_context *model, uint64_t owner)
{
	uint32_t index = cw_table_take(r, CW_CONTEXTS);
	struct cw_context *context = &r->contexts[index];

	context->flags = model->flags;
	context->pool = model->pool;
	context->slot_class = model->slot_class;
	context->offset = model->offset;
	context->size = model->size;
	context->pages = model->pages;
	context->slab = model->slab;
	context->born = model->born;
	context->children = 0;
	cw_store(&context->count, 1);
	CW_POINT("context.described");
	cw_release(&context->kind, model->kind);
	CW_POINT("context.born");
	r->header->in_transit += cw_in_transit(model);
	if (model->pages)
		cw_heap_change(r, model->pool, cw_page_of(r, model->pool, model->offset),
			       model->pages, model->kind == CW_PIN ? CW_ADD_PIN : CW_TAKE);
	context->keeper = cw_table_take(r, CW_HOLDS);
	cw_hold_record(r, context->keeper, index, owner);
	return context->keeper;
}

/* Count one hold less. A context left with none joins the list at *@doomed. */
static void count_down(struct cw_region *r, uint32_t index, uint32_t *doomed)
{
	struct cw_context *context = &r->contexts[index];
	uint32_t count = cw_acquire(&context->count);

	/* Nobody can add a hold beside the only one, unless by a lookup. */
	if (count != 1)
		count = cw_sub(&context->count, 1) & ~CW_NAMED;
	else
		count = 0;
	if (!count)
		cw_store(&context->count, 0);
	CW_POINT("hold.uncounted");
	if (count)
		return;
	if (context->kind == CW_NAME)
		cw_name_unlink(r, index);
	context->next = *doomed;
	*doomed = index;
}

static void erase(struct cw_region *r, uint32_t hold, uint32_t *doomed)
{
	uint32_t context = r->holds[hold].context;

	cw_store(&r->holds[hold].owner, 0);
	CW_POINT("hold.erased");
	cw_table_put(r, CW_HOLDS, hold);
	count_down(r, context, doomed);
}

/* Tickets and items change hands too often to be kept in lists. Their parents seldom end. */
static void erase_unlisted(struct cw_region *r, uint32_t parent, uint32_t *doomed)
{
	for (uint32_t hold = cw_table_top(r, CW_HOLDS); --hold;) {
		uint64_t owner = cw_load(&r->holds[hold].owner);

		if ((cw_owner_tag(owner) == CW_OWNER_TICKET && r->holds[hold].link == parent) ||
		    (cw_owner_tag(owner) == CW_OWNER_ITEM && cw_low_context(owner) == parent))
			erase(r, hold, doomed);
	}
}

static void bury(struct cw_region *r, uint32_t index)
{
	struct cw_context *context = &r->contexts[index];
	bool pin = context->kind == CW_PIN;

	r->header->in_transit -= cw_in_transit(context);
	if (context->flags & CW_HOLEY) {
		cw_store(&context->kind, CW_TRASH);
		CW_POINT("context.trashed");
		context->next = r->header->trash;
		r->header->trash = index;
		r->header->in_transit++;
		return;
	}
	cw_store(&context->kind, CW_FREE);
	CW_POINT("context.ended");
	if (context->slab)
		cw_slab_give(r, context);
	else if (context->pages)
		cw_heap_change(r, context->pool, cw_page_of(r, context->pool, context->offset),
			       context->pages, pin ? CW_DROP_PIN : CW_GIVE);
	cw_table_put(r, CW_CONTEXTS, index);
}

/* A list instead of recursion: contexts can hold each other to any depth. */
static void destroy_all(struct cw_region *r, uint32_t doomed)
{
	if (!doomed)
		return;
	while (doomed) {
		uint32_t index = doomed;
		struct cw_context *context = &r->contexts[index];

		doomed = context->next;
		while (context->children) {
			uint32_t child = context->children;

			context->children = r->holds[child].link;
			erase(r, child, &doomed);
		}
		if (context->kind == CW_SCOPE || context->kind == CW_QUEUE ||
		    context->kind == CW_TOPIC)
			erase_unlisted(r, index, &doomed);
		bury(r, index);
	}
	cw_event_signal(r, &r->header->freed);
}

void cw_context_destroy(struct cw_region *r, uint32_t context)
{
	r->contexts[context].next = 0;
	destroy_all(r, context);
}

void cw_hold_drop(struct cw_region *r, uint32_t hold)
{
	uint32_t doomed = 0;

	erase(r, hold, &doomed);
	destroy_all(r, doomed);
}

void cw_hold_retarget(struct cw_region *r, uint32_t hold, uint32_t context)
{
	uint32_t old = r->holds[hold].context, doomed = 0;

	count_up(&r->contexts[context]);
	cw_release(&r->holds[hold].context, context);
	CW_POINT("hold.retargeted");
	count_down(r, old, &doomed);
	destroy_all(r, doomed);
}

void cw_hold_seize(struct cw_region *r, uint32_t hold, uint64_t owner)
{
	/* Races with those who take spares, without the lock. */
	if (!cw_cas(&r->holds[hold].owner, &owner, 0))
		return;
	CW_POINT("hold.seized");
	cw_hold_drop(r, hold);
}
