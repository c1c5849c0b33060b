/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Making and dropping holds without the lock, each in a section.
 *
 * The orders are those of hold.c: a count goes up before its hold is recorded, and down after it is
 * gone. No context begins or ends here. The last hold on one stays, and becomes a spare, is dropped
 * under the lock, or is left behind for the lock's next holder.
 */
#include "region/internal.h"

/* Begin a section, with a free entry in hand. Outside it on failure. */
static int begin_with_entry(struct cw_region *r, enum cw_urgency urgency, uint32_t *hold)
{
	struct cw_relief relief = { 0 };
	int err;

	while (!(err = cw_section_begin(r)) && (err = cw_free_hold_take(r, urgency, hold))) {
		cw_section_end(r);
		if (err != -ENOSPC || (err = cw_relieve(r, &relief)))
			break;
	}
	return err ? cw_region_failed(r, err) : 0;
}

static void count_up(struct cw_region *r, uint32_t context)
{
	cw_add(&r->contexts[context].count, 1);
	CW_POINT("hold.shared");
}

int cw_hold_share(struct cw_region *r, uint32_t context, uint64_t id, enum cw_urgency urgency,
		  uint32_t *hold)
{
	int err = begin_with_entry(r, urgency, hold);

	if (err)
		return err;
	count_up(r, context);
	cw_hold_record(r, *hold, context, cw_owner(CW_OWNER_MEMBER, id));
	cw_section_end(r);
	return 0;
}

int cw_context_adopt(struct cw_region *r, uint32_t parent, uint32_t context)
{
	uint32_t hold;
	int err = begin_with_entry(r, CW_WITHIN_BUDGET, &hold);

	if (err)
		return err;
	count_up(r, context);
	cw_hold_record(r, hold, context, cw_owner(CW_OWNER_CONTEXT, parent));
	cw_section_end(r);
	return 0;
}

/*
 * The context may have ended, and its entry been used again, since the caller read its index. Then
 * this holds something else for a moment, which its name's readers could have held as well.
 */
int cw_hold_named(struct cw_region *r, uint32_t context, uint32_t *hold)
{
	uint32_t *count = &r->contexts[context].count, seen;
	int err = cw_free_hold_take(r, CW_PAST_BUDGET, hold);

	if (err)
		return err;
	for (seen = cw_load(count); seen > CW_NAMED;) {
		if (cw_cas(count, &seen, seen + 1)) {
			CW_POINT("hold.looked_up");
			cw_hold_record(r, *hold, context, cw_self(r));
			return 0;
		}
	}
	cw_free_hold_put(r, *hold);
	return -ESTALE;
}

/* In a section. The last hold stays the caller's, and no lookup can add another from then on. */
static bool drop_unless_last(struct cw_region *r, uint32_t hold)
{
	uint32_t *count = &cw_held(r, hold)->count, seen = cw_acquire(count);

	if (seen == 1)
		return false;
	cw_store(&r->holds[hold].owner, 0);
	CW_POINT("hold.withdrawn");
	while (!cw_cas(count, &seen, (seen & ~CW_NAMED) > 1 ? seen - 1 : 1))
		;
	CW_POINT("hold.unshared");
	if ((seen & ~CW_NAMED) > 1) {
		cw_free_hold_put(r, hold);
		return true;
	}
	cw_store(&r->holds[hold].owner, cw_self(r));
	CW_POINT("hold.reinstated");
	return false;
}

/* In a section: make a view a mere buffer, and put its holds, now this member's, before @list. */
static uint32_t empty_view(struct cw_region *r, struct cw_context *view, uint32_t list)
{
	while (view->children) {
		uint32_t child = view->children;

		view->children = r->holds[child].link;
		cw_store(&r->holds[child].owner, cw_self(r));
		CW_POINT("view.emptying");
		r->holds[child].link = list;
		list = child;
	}
	cw_store(&view->kind, CW_BUFFER);
	CW_POINT("view.emptied");
	return list;
}

uint32_t cw_view_open(struct cw_region *r, uint32_t hold, uint32_t target)
{
	struct cw_context *view = cw_held(r, hold);
	uint32_t child;

	if (!cw_section_try(r))
		return 0;
	child = view->children;
	if (child && r->holds[child].context == target && !r->holds[child].link)
		empty_view(r, view, 0);
	else
		child = 0;
	cw_section_end(r);
	return child;
}

static void drop_last(struct cw_region *r, uint32_t hold)
{
	if (cw_lock(r, CW_BRIEFLY)) {
		cw_hold_leave_behind(r, hold);
		return;
	}
	cw_hold_drop(r, hold);
	cw_leave(r);
}

void cw_drop_or_keep(struct cw_region *r, uint32_t hold, bool (*keep)(void *arg, uint32_t hold),
		     void *arg)
{
	for (uint32_t next = 0; hold; hold = next, next = hold ? r->holds[hold].link : 0) {
		struct cw_context *context = cw_held(r, hold);
		bool dropped;

		if (!cw_section_try(r)) {
			drop_last(r, hold);
			continue;
		}
		dropped = drop_unless_last(r, hold);
		if (!dropped && cw_load(&context->kind) == CW_VIEW)
			next = empty_view(r, context, next);
		cw_section_end(r);
		if (!dropped && !(keep && cw_load(&context->kind) == CW_BUFFER && keep(arg, hold)))
			drop_last(r, hold);
	}
}
