/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The twins of merged memory, as the members share them: see struct cw_twin.
 *
 * Nothing lists them. One is found by going through the contexts, which is quick beside filling
 * it, so there is nothing to repair, and it ends like any buffer with its last hold.
 */
#include "os/memory.h"
#include "region/internal.h"

/* Locked. A new hold on the twin with @model's key and size, or 0. Takes a hold entry. */
static uint32_t hold_equal(struct cw_region *r, const struct cw_twin *model)
{
	for (uint32_t index = cw_table_top(r, CW_CONTEXTS); --index;) {
		const struct cw_context *context = &r->contexts[index];
		const struct cw_twin *twin;

		if (!(context->flags & CW_TWIN) || context->kind != CW_BUFFER ||
		    context->size != sizeof(*twin) || !context->children)
			continue;
		twin = cw_bytes(r, context);
		if (twin->key == model->key && twin->pages == model->pages)
			return cw_hold_add(r, index, cw_self(r));
	}
	return 0;
}

/* The record is complete before its flag lets others find it. Of two creators, one gives way. */
static int offer(struct cw_region *r, const struct cw_twin *model, uint32_t pages, uint32_t *hold)
{
	struct cw_request request = { sizeof(*model), CW_BUFFER };
	uint32_t mine;
	int err = cw_allocate(r, &request, &mine);

	if (err)
		return err;
	*(struct cw_twin *)cw_bytes(r, cw_held(r, mine)) = *model;
	err = cw_enter(r, 0, 1, CW_WITHIN_BUDGET);
	if (err) {
		cw_drop(r, mine);
		return err;
	}
	*hold = hold_equal(r, model);
	if (*hold) {
		cw_hold_drop(r, mine);
	} else {
		cw_hold_add(r, r->holds[pages].context,
			    cw_owner(CW_OWNER_CONTEXT, r->holds[mine].context));
		cw_held(r, mine)->flags |= CW_TWIN;
		CW_POINT("twin.offered");
		*hold = mine;
	}
	cw_unlock(r);
	return 0;
}

/*
 * A small twin shares its 2 MiB with others. A large one is backed as it is filled, and lies so
 * that a block on a 2 MiB boundary can map its huge pages as such.
 */
static int create(struct cw_region *r, struct cw_twin model, uint32_t *hold)
{
	size_t size = (model.pages - model.first) * CW_PAGE;
	bool large = size >= 2 * CW_HUGE;
	struct cw_request request = { size + (large ? CW_HUGE - CW_PAGE : 0), CW_BUFFER,
				      size >= CW_HUGE ? COW_SPARSE : 0 };
	struct cw_context *context;
	uint32_t pages;
	int err;

	/* A slot would not start on a page. */
	request.size = MAX(request.size, CW_SMALL_MAX + CW_PAGE);
	err = cw_allocate(r, &request, &pages);
	if (err)
		return err;
	context = cw_held(r, pages);
	if (large)
		model.start = (model.first - context->offset / CW_PAGE) % CW_BLOCK_PAGES;
	cw_store(&context->size, model.start * CW_PAGE + size);
	model.filled = model.first;
	err = offer(r, &model, pages, hold);
	cw_drop(r, pages);
	return err;
}

int cw_twin_open(struct cw_region *r, const struct cw_twin *model, uint32_t *hold, uint32_t *pages)
{
	const struct cw_context *context;
	const struct cw_twin *twin;
	int err = cw_enter(r, 0, 1, CW_PAST_BUDGET);

	if (err)
		return err;
	*hold = hold_equal(r, model);
	cw_unlock(r);
	if (!*hold && (err = create(r, *model, hold)))
		return err;
	twin = cw_bytes(r, cw_held(r, *hold));
	*pages = r->holds[cw_held(r, *hold)->children].context;
	context = &r->contexts[*pages];
	if (context->kind == CW_BUFFER && !context->slab && twin->first < twin->pages &&
	    ((uint64_t)twin->start + twin->pages - twin->first) * CW_PAGE <= context->size)
		return 0;
	cw_drop(r, *hold);
	return cw_fail(EUCLEAN, "region '%s': damaged: a twin makes no sense", r->name);
}

/*
 * Each whole 2 MiB of a twin is backed with its first page, as a huge one. The ends are backed page
 * by page, and so is the first 2 MiB after a short write: a twin that is hardly begun costs little.
 */
int cw_twin_back(struct cw_region *r, const struct cw_twin *twin, const struct cw_context *pages,
		 uint64_t from, uint64_t to)
{
	uint64_t start = pages->offset + twin->start * CW_PAGE, end = pages->offset + pages->size;
	int fd, err = 0;

	for (uint64_t unit; from < to && !err && pages->flags & CW_HOLEY; from = unit + CW_HUGE) {
		uint64_t size;
		bool whole;

		unit = cw_round_down(from, CW_HUGE);
		size = MIN(unit + CW_HUGE, to) - from;
		whole = unit + CW_HUGE <= end &&
			(unit > start || (unit == from && to - from >= CW_HUGE / 4));
		if (whole && from > unit)
			continue;
		fd = cw_region_fd(r);
		if (fd < 0)
			return fd;
		if (whole)
			err = cw_os_commit_huge(fd, unit, CW_HUGE, r->window + unit);
		else if (!(err = cw_os_commit(fd, from, size)))
			cw_os_advise(r->window + from, size, CW_ADVISE_PRIVATE);
	}
	return err;
}
