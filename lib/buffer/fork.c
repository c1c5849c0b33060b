/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * fork() clones every handle.
 *
 * The parent takes the child's seat and holds before the fork. So a parent that exits at once takes
 * nothing from the child, and a failed fork leaves a member that is dead like any other.
 *
 * A prepare handler cannot fail. If there is no seat or hold to be had, the parent instead copies
 * the bytes aside, the bequest, and the child puts them back at the same addresses, in private
 * memory. If there is no memory for that either, the child's handles are empty.
 */
#include <stdlib.h>
#include <string.h>

#include "buffer/mapping.h"
#include "os/memory.h"

#define RETRY_NS (50 * CW_MS)

/* A mapping in the window would go on sharing writes with the child. */
static bool inherited(const cow_buf *buf)
{
	return !(buf->flags & COW_NOFORK) && !buf->orphan &&
	       !(buf->mapping && buf->mapping->state == CW_IN_PLACE &&
		 buf->local->sort != CW_FOREIGN && !(buf->flags & COW_SHARED));
}

static bool bequeathed(const struct cw_local *local)
{
	return local->hold && local->refs > local->shy;
}

static bool maps_file(const cow_buf *buf)
{
	return buf->mapping &&
	       (buf->mapping->state == CW_THROUGH || buf->mapping->state == CW_OVER);
}

static void reset_local(void *cell, void *unused)
{
	struct cw_local *local = cell;

	(void)unused;
	local->heir = local->shy = 0;
}

static void prepare_handle(void *cell, void *err)
{
	cow_buf *buf = cell;

	if (!inherited(buf)) {
		if (buf->local)
			buf->local->shy++;
		return;
	}
	cw_handle_mark_lazy(buf);
	if (buf->mapping && buf->mapping->state == CW_THROUGH && cw_mapping_privatize(buf))
		*(int *)err = -ENOMEM;
}

static void hold_for_heir(void *cell, void *arg)
{
	struct cw_local *local = cell;
	cow_region *region = cw_region_of(local);
	uint32_t hold;
	int *err = arg;

	if (!*err && bequeathed(local) &&
	    !(*err = cw_hold_share(&region->core, local->context, region->heir.id, CW_PAST_BUDGET,
				   &hold)))
		local->heir = hold;
}

static void reset_heir(void *local, void *unused)
{
	(void)unused;
	((struct cw_local *)local)->heir = 0;
}

static int seat_heir(cow_region *region)
{
	/* First, or every try during a long repair would leave a dead member. */
	int err = cw_section_begin(&region->core);

	if (err)
		return err;
	cw_section_end(&region->core);
	err = cw_member_join(&region->core, &region->heir);
	if (err)
		return err;
	cw_cells_each(region, CW_CELL_LOCAL, hold_for_heir, &err);
	if (err) {
		cw_member_leave(&region->core, &region->heir);
		cw_cells_each(region, CW_CELL_LOCAL, reset_heir, NULL);
	}
	return err;
}

/* Walks the bequest: with no @bytes to measure it, in the parent to fill it, in the child to use
 * it. */
struct cursor {
	char *bytes;
	size_t size;
};

static void save_local(void *cell, void *arg)
{
	const struct cw_local *local = cell;
	struct cursor *cursor = arg;

	if (!local->heir)
		return;
	if (cursor->bytes)
		cw_local_read(local, cursor->bytes + cursor->size);
	cursor->size += local->size;
}

static void save_mapping(void *cell, void *arg)
{
	const cow_buf *buf = cell;
	struct cursor *cursor = arg;

	if (!inherited(buf) || !maps_file(buf) || buf->mapping->all_private)
		return;
	if (cursor->bytes)
		memcpy(cursor->bytes + cursor->size, buf->mapping->data, buf->size);
	cursor->size += buf->size;
}

/*
 * A mapping whose pages are all private needs no copy, and the child then has the writes that
 * other threads make until the fork itself. A local needs one only if it is read directly.
 */
static void choose_bequest(void *cell, void *unused)
{
	cow_buf *buf = cell;
	struct cw_mapping *mapping = buf->mapping;

	(void)unused;
	if (!inherited(buf) || buf->flags & COW_SHARED)
		return;
	if (!mapping) {
		buf->local->heir = buf->local->hold;
	} else if (maps_file(buf) && mapping->ceded) {
		cw_ceded_bequeath(buf);
		mapping->all_private = true;
	} else {
		mapping->all_private =
			mapping->state == CW_OVER &&
			!cw_os_advise(mapping->start, mapping->pages * CW_PAGE, CW_ADVISE_PRIVATE);
	}
}

static void save_bequest(cow_region *region)
{
	struct cursor cursor = { 0 };

	cw_log("a forked child gets private copies: %s", cow_last_error());
	cw_cells_each(region, CW_CELL_HANDLE, choose_bequest, NULL);
	cw_cells_each(region, CW_CELL_HANDLE, save_mapping, &cursor);
	cw_cells_each(region, CW_CELL_LOCAL, save_local, &cursor);
	region->bequest_size = cursor.size + 1;
	if (cw_os_map(-1, 0, region->bequest_size, CW_MAP_ANONYMOUS, &region->bequest))
		return;
	cursor = (struct cursor){ region->bequest, 0 };
	cw_cells_each(region, CW_CELL_HANDLE, save_mapping, &cursor);
	cw_cells_each(region, CW_CELL_LOCAL, save_local, &cursor);
}

/* False if another member is in the way. */
static bool prepare(cow_region *region)
{
	int err = 0;

	cw_tick(&region->core);
	cw_cells_each(region, CW_CELL_LOCAL, reset_local, NULL);
	cw_cells_each(region, CW_CELL_HANDLE, prepare_handle, &err);
	if (!err)
		err = seat_heir(region);
	if (err && err != -ETIMEDOUT)
		save_bequest(region);
	return err != -ETIMEDOUT;
}

static bool prepare_all(void)
{
	int outer = cow_set_timeout(0);
	bool ready = true;

	for (cow_region *region = cw_regions(); region; region = region->next) {
		for (int shard = 0; shard < CW_SHARDS; shard++)
			cw_spin_lock(&region->shards[shard].lock);
		ready = ready && (!region->core.seat.id || prepare(region));
	}
	cow_set_timeout(outer);
	return ready;
}

static void settle(cow_region *region)
{
	if (region->bequest)
		cw_os_unmap(region->bequest, region->bequest_size);
	region->bequest = NULL;
	region->heir = (struct cw_seat){ 0 };
	for (int shard = 0; shard < CW_SHARDS; shard++)
		cw_spin_unlock(&region->shards[shard].lock);
}

/* A child needs no lock, only a section. Waiting for one is done with the other threads let in. */
static void before_fork(void)
{
	int saved = errno;

	for (cw_gate_shut(); !prepare_all(); cw_gate_shut()) {
		for (cow_region *region = cw_regions(); region; region = region->next) {
			if (region->heir.id)
				cw_member_leave(&region->core, &region->heir);
			settle(region);
		}
		cw_gate_reopen(false);
		cw_os_pause(RETRY_NS);
	}
	cw_rcu_before_fork();
	errno = saved;
}

static void after_fork_in_parent(void)
{
	int saved = errno;

	cw_rcu_after_fork(false);
	for (cow_region *region = cw_regions(); region; region = region->next) {
		cw_vacate(&region->heir);
		settle(region);
	}
	cw_gate_reopen(false);
	errno = saved;
}

static void take_heir_hold(void *cell, void *unused)
{
	struct cw_local *local = cell;

	(void)unused;
	local->hold = local->heir;
}

static void restore_mapping(void *cell, void *arg)
{
	cow_buf *buf = cell;
	struct cursor *cursor = arg;
	struct cw_mapping *mapping = buf->mapping;

	if (!inherited(buf) || !maps_file(buf))
		return;
	mapping->state = CW_ANONYMOUS;
	if (mapping->all_private)
		return;
	if (!cursor->bytes ||
	    cw_os_map_at(mapping->start, -1, 0, mapping->pages * CW_PAGE, CW_MAP_ANONYMOUS))
		buf->flags |= COW_NOFORK;
	else
		memcpy(mapping->data, cursor->bytes + cursor->size, buf->size);
	cursor->size += buf->size;
}

/* One that cannot be restored is left with no data. */
static void restore_local(void *cell, void *arg)
{
	struct cw_local *local = cell;
	struct cursor *cursor = arg;
	bool saved = local->heir;

	if (local->sort == CW_FOREIGN)
		return;
	if (!saved || !cursor->bytes ||
	    (local->sort == CW_LAYERED &&
	     cw_os_map_at(local->data, -1, 0, local->size, CW_MAP_ANONYMOUS)))
		local->data = NULL;
	else
		memcpy(local->data, cursor->bytes + cursor->size, local->size);
	cursor->size += saved ? local->size : 0;
	if (local->sort == CW_LAYERED)
		free(local->layers);
	cw_region_of(local)->listed[local->context] = NULL;
	local->sort = CW_FOREIGN;
	local->wrapper = NULL;
	local->guarded = false;
	local->hold = 0;
}

static void demote_handle(void *cell, void *unused)
{
	cow_buf *buf = cell;

	(void)unused;
	/* A private copy of a COW_SHARED buffer would lose writes without a word. */
	if (buf->flags & COW_SHARED ||
	    (!buf->mapping && buf->local && !buf->local->data && buf->local->size))
		buf->flags |= COW_NOFORK;
	buf->flags &= COW_NOFORK;
}

/* The old window becomes private memory, and stays; the next call maps another. */
static void use_bequest(cow_region *region)
{
	struct cw_region *r = &region->core;
	struct cursor cursor = { region->bequest, 0 };

	if (cw_os_map_at(r->window, -1, 0, r->layout.size, CW_MAP_ANONYMOUS))
		cursor.bytes = NULL;
	cw_cells_each(region, CW_CELL_HANDLE, restore_mapping, &cursor);
	cw_cells_each(region, CW_CELL_LOCAL, restore_local, &cursor);
	cw_cells_each(region, CW_CELL_HANDLE, demote_handle, NULL);
	r->seat = (struct cw_seat){ 0 };
	region->lost = true;
}

static void disown(void *cell, void *unused)
{
	cow_buf *buf = cell;

	(void)unused;
	if (inherited(buf))
		return;
	buf->orphan = true;
	buf->size = 0;
	cw_handle_empty(buf);
}

static void after_fork_in_child(void)
{
	int saved = errno;

	cw_rcu_after_fork(true);
	for (cow_region *region = cw_regions(); region; region = region->next) {
		for (int shard = 0; shard < CW_SHARDS; shard++)
			for (int size = 0; size < CW_CLASSES; size++)
				if (region->shards[shard].spares[size].count)
					region->shards[shard].spares[size].count = 0;
		if (region->heir.id) {
			cw_member_inherit(&region->core, &region->heir);
			cw_cells_each(region, CW_CELL_LOCAL, take_heir_hold, NULL);
		} else if (region->core.seat.id) {
			use_bequest(region);
		}
		settle(region);
	}
	/* Only now: a handle's attachments may be in another region. */
	for (cow_region *region = cw_regions(); region; region = region->next)
		cw_cells_each(region, CW_CELL_HANDLE, disown, NULL);
	cw_gate_reopen(true);
	errno = saved;
}

static int watch_error;

static void watch(void)
{
	watch_error = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

int cw_fork_watch(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch);
	return watch_error ? cw_fail(ENOMEM, "register fork handlers: out of memory") : 0;
}

/* Early, so that the program's own handlers run outside these, and can use the library. */
__attribute__((constructor)) static void watch_early(void)
{
	cw_fork_watch();
}
