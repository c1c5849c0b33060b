/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Allocation. Memory that is already backed is handed out under the lock. Otherwise the extent is
 * claimed under the lock, as a context that this member holds, and backed outside it; if the member
 * dies meanwhile, the context becomes trash like any other with holes.
 */
#include <string.h>

#include "os/memory.h"
#include "region/internal.h"

/* The state of one allocation. */
struct job {
	struct cw_request *request;
	struct cw_context model;
	bool small, locked;
	uint32_t pages; /* of the extent, or of a new slab */
	uint32_t hold;
	/* Of the claimed extent: where its first cold block starts, and from where all are cold. */
	uint64_t first_cold, all_cold;
};

static void add_spares(struct cw_region *r, struct job *job, uint32_t wanted)
{
	struct cw_request *request = job->request;

	if (!wanted || cw_table_need(r, CW_CONTEXTS, wanted, CW_WITHIN_BUDGET) ||
	    cw_table_need(r, CW_HOLDS, wanted, CW_WITHIN_BUDGET))
		return;
	while (request->spare_count < wanted && cw_slab_take(r, &job->model)) {
		uint32_t hold;

		/* In a pipeline the slot is still in the cache of the consumer that freed it. */
		cw_prefetch_to_write(cw_bytes(r, &job->model));
		hold = cw_context_create(r, &job->model, cw_owner(CW_OWNER_SPARE, r->self.id));
		cw_mark(&r->header->spares, hold);
		request->spares[request->spare_count++] = hold;
	}
}

static int need_entries(struct cw_region *r)
{
	int err = cw_table_need(r, CW_CONTEXTS, 1, CW_WITHIN_BUDGET);

	return err ? err : cw_table_need(r, CW_HOLDS, 1, CW_WITHIN_BUDGET);
}

/* -EAGAIN if no backed memory fits. */
static int take_backed(struct cw_region *r, struct job *job)
{
	struct cw_context *model = &job->model;
	int err = need_entries(r);

	job->all_cold = UINT64_MAX;
	if (err)
		return err;
	if (!job->small || !cw_slab_take(r, model)) {
		uint32_t page = cw_heap_find(r, model->pool, CW_VIEW_BACKED, job->pages);

		err = job->small ? cw_table_need(r, CW_SLABS, 1, CW_WITHIN_BUDGET) : 0;
		if (!err)
			err = cw_budget_allow(r, job->pages * CW_PAGE, 0);
		if (err || page == CW_NO_PAGE)
			return err ? err : -EAGAIN;
		if (job->small) {
			cw_slab_create(r, model->pool, model->slot_class, page);
			cw_slab_take(r, model);
		} else {
			model->offset = cw_offset_of(r, model->pool, page);
			model->pages = job->pages;
		}
	}
	job->hold = cw_context_create(r, model, cw_self(r));
	return 0;
}

/* Claim an extent with cold blocks in it, to the end of its last block. */
static int claim_cold(struct cw_region *r, struct job *job)
{
	struct cw_context model = job->model;
	const struct cw_block *blocks = cw_blocks(r, model.pool);
	uint32_t page, end, cold = 0;
	int err;

	while ((page = cw_heap_find(r, model.pool, CW_VIEW_ANY, job->pages)) == CW_NO_PAGE) {
		err = cw_budget_allow(r, 0, job->pages * CW_PAGE);
		if (err || (err = cw_heap_grow(r, model.pool)))
			return err;
	}
	end = cw_div_up(page + job->pages, CW_BLOCK_PAGES);
	job->first_cold = job->all_cold = cw_offset_of(r, model.pool, end * CW_BLOCK_PAGES);
	for (uint32_t block = end; block-- > page / CW_BLOCK_PAGES;) {
		if (blocks[block].backed)
			continue;
		job->first_cold = cw_offset_of(r, model.pool, block * CW_BLOCK_PAGES);
		if (++cold == end - block)
			job->all_cold = job->first_cold;
	}
	err = cw_budget_allow(r, 0, cold * CW_HUGE);
	if (!err && model.pool == CW_POOL_PINNED)
		err = cw_budget_allow_pinned(r, cold);
	if (err)
		return err;
	model.flags |= CW_HOLEY | CW_FILLING;
	model.offset = cw_offset_of(r, model.pool, page);
	model.pages = blocks[end - 1].backed ? job->pages : end * CW_BLOCK_PAGES - page;
	job->hold = cw_context_create(r, &model, cw_self(r));
	cw_heap_change(r, model.pool, page, model.pages, CW_BACK);
	return 0;
}

/* Unlocked. A last block that is shared with others was backed before. */
static int back(struct cw_region *r, const struct job *job)
{
	const struct cw_context *context = cw_held(r, job->hold);
	uint64_t end = cw_round_down(context->offset + context->pages * CW_PAGE, CW_HUGE);
	int fd = cw_region_fd(r);

	if (fd < 0)
		return fd;
	return cw_os_commit_huge(fd, job->first_cold, end - job->first_cold,
				 r->window + job->first_cold);
}

/* The claim becomes an ordinary context, and the rest of its last block is free for others. */
static void settle(struct cw_region *r, const struct job *job, bool sparse)
{
	struct cw_context *context = cw_held(r, job->hold);
	uint32_t extra = context->pages - job->pages;

	context->flags &= ~(CW_FILLING | (sparse ? 0 : CW_HOLEY));
	CW_POINT("alloc.filled");
	r->header->in_transit--;
	if (sparse)
		return;
	context->pages = job->pages;
	CW_POINT("alloc.trimmed");
	cw_heap_change(r, context->pool, cw_page_of(r, context->pool, context->offset) + job->pages,
		       extra, CW_GIVE);
}

/* This lets go of the lock in between, and @job->locked says whether it has it again. */
static int take_cold(struct cw_region *r, struct job *job)
{
	bool sparse =
		job->request->flags & COW_SPARSE && !job->small && job->model.pool == CW_POOL_PLAIN;
	int err = claim_cold(r, job), failed;

	if (err)
		return err;
	if (!sparse) {
		cw_unlock(r);
		failed = back(r, job);
		err = cw_lock(r, CW_PATIENTLY);
		job->locked = !err;
		if (err) {
			cw_hold_leave_behind(r, job->hold);
			return err;
		}
		err = failed;
	}
	if (!err)
		settle(r, job, sparse);
	if (!err && !job->small)
		return 0;
	/* For a slab, the claim served only to back some pages. */
	cw_hold_drop(r, job->hold);
	return err ? err : take_backed(r, job);
}

/* While the lock cannot be had: a buffer of this size that any member has released. */
static bool reuse(struct cw_region *r, void *arg)
{
	struct job *job = arg;
	struct cw_context model = job->model, *context;

	model.pages = job->small ? 0 : job->pages;
	job->hold = cw_spare_find(r, &model);
	if (!job->hold)
		return false;
	context = cw_held(r, job->hold);
	cw_store(&context->size, model.size);
	cw_store(&context->born, model.born);
	cw_store(&context->kind, model.kind);
	CW_POINT("alloc.reused");
	job->all_cold = UINT64_MAX;
	return true;
}

/* As take_cold(). */
static int take_any(struct cw_region *r, struct job *job)
{
	int err;

	if (!job->small)
		cw_large_spares_limit(r);
	err = take_backed(r, job);
	if (err != -EAGAIN)
		return err;
	/* Fresh memory is slow enough to look first for what is lying about. */
	cw_unlock(r);
	cw_reap_before(r, CW_HUGE + job->pages * CW_PAGE);
	err = cw_lock_or(r, reuse, job);
	job->locked = !err;
	if (err)
		return MIN(err, 0);
	cw_large_spares_limit(r);
	for (err = take_backed(r, job); err == -EAGAIN;)
		err = take_cold(r, job);
	return err;
}

static int take(struct cw_region *r, struct job *job, uint32_t spares)
{
	int err = cw_lock_or(r, reuse, job);

	if (err)
		return MIN(err, 0);
	job->locked = true;
	err = take_any(r, job);
	if (job->locked && !err && job->small)
		add_spares(r, job, spares);
	if (job->locked)
		cw_leave(r);
	return err;
}

int cw_allocate(struct cw_region *r, struct cw_request *request, uint32_t *hold)
{
	size_t size = request->size;
	struct job job = {
		.request = request,
		.model.kind = request->kind,
		.model.flags = request->flags & COW_SHARED ? CW_WRITE_THROUGH : 0,
		.model.pool = request->flags & COW_PINNED ? CW_POOL_PINNED : CW_POOL_PLAIN,
		.model.size = size,
		.model.born = cw_os_wall_ms() / 1000,
		.small = size <= CW_SMALL_MAX,
		.pages = size <= CW_SMALL_MAX ? CW_SLAB_PAGES : cw_div_up(size, CW_PAGE),
	};
	uint32_t spares = request->spare_count;
	const struct cw_context *context;
	struct cw_relief relief = { 0 };
	int err;

	request->spare_count = 0;
	if (job.small)
		job.model.slot_class = cw_class_of(r, size);
	if (size > r->identity.limit) {
		err = cw_budget_allow(r, r->identity.limit + 1, 2 * CW_LIMIT_MAX);
	} else {
		do
			err = take(r, &job, spares);
		while (err == -ENOSPC && !(err = cw_relieve(r, &relief)));
	}
	if (err)
		return cw_fail(-err, "region '%s': allocate %zu bytes: %s", r->name, size,
			       cow_last_error());
	context = cw_held(r, job.hold);
	if (request->flags & COW_ZERO) {
		if (cw_load(&r->header->unclean))
			job.all_cold = UINT64_MAX;
		memset(cw_bytes(r, context), 0, MIN(size, job.all_cold - context->offset));
	}
	*hold = job.hold;
	return 0;
}
