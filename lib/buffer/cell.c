/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Memory for handles and locals. A cell goes back to the shard that it came from, and its page says
 * which that is. It does not come from malloc, which is slower, and may be the preload.
 */
#include <string.h>

#include "buffer/buffer.h"
#include "os/memory.h"

/* Arenas double in size, so that a million buffers take a dozen kernel mappings. */
#define ARENA_MIN ((size_t)1 << 20)
#define ARENA_MAX ((size_t)64 << 20)
/* Locals that share one grace period. */
#define RETIRE_BATCH 256

_Static_assert(sizeof(struct cw_cell_page) == CW_PAGE, "a cell finds its page by its address");

/* On its own first page. */
struct cw_arena {
	struct cw_arena *next;
	size_t size, used;
};

int cw_shard_grow(struct cw_shard *shard)
{
	struct cw_arena *arena = shard->arenas;
	struct cw_cell_page *page;

	if (!arena || arena->used == arena->size) {
		size_t size = arena ? MIN(2 * arena->size, ARENA_MAX) : ARENA_MIN;
		char *memory;
		int err = cw_os_map(-1, 0, size, CW_MAP_ANONYMOUS, &memory);

		if (err)
			return err;
		arena = (struct cw_arena *)memory;
		*arena = (struct cw_arena){ shard->arenas, size, CW_PAGE };
		shard->arenas = arena;
	}
	page = (struct cw_cell_page *)((char *)arena + arena->used);
	arena->used += CW_PAGE;
	page->shard = shard;
	page->next = shard->pages;
	shard->pages = page;
	for (size_t i = CW_COUNT(page->cells); i--;) {
		page->cells[i].free.next = shard->free;
		shard->free = &page->cells[i];
	}
	return 0;
}

void cw_shard_destroy(struct cw_shard *shard)
{
	while (shard->arenas) {
		struct cw_arena *arena = shard->arenas;

		shard->arenas = arena->next;
		cw_os_unmap(arena, arena->size);
	}
}

void *cw_cell_new(cow_region *region, enum cw_cell_type type)
{
	struct cw_shard *shard = cw_my_shard(region);
	union cw_cell *cell = NULL;

	cw_spin_lock(&shard->lock);
	if (!cw_fault(ENOMEM) && !cw_cells_need(shard)) {
		cell = cw_cell_take(shard);
		memset(cell, 0, sizeof(*cell));
		cell->free.type = type;
	} else {
		cw_set_error("make a handle: out of private memory");
	}
	cw_spin_unlock(&shard->lock);
	return cell;
}

void cw_cell_free(void *cell)
{
	struct cw_shard *shard = cw_home(cell);

	cw_spin_lock(&shard->lock);
	cw_cell_put(shard, cell);
	if (!cw_load(&shard->region->opens))
		cw_gate_defer_collect();
	cw_spin_unlock(&shard->lock);
}

void cw_cell_retire(struct cw_local *local)
{
	struct cw_shard *shard = cw_home(local);
	union cw_cell *cell = (union cw_cell *)local, *batch = NULL;

	cw_spin_lock(&shard->lock);
	cell->free.type = CW_CELL_FREE;
	cell->free.next = shard->retired;
	shard->retired = cell;
	shard->live--;
	if (++shard->retired_count == RETIRE_BATCH) {
		batch = shard->retired;
		shard->retired = NULL;
		shard->retired_count = 0;
	}
	cw_spin_unlock(&shard->lock);
	if (!batch)
		return;
	cw_rcu_synchronize();
	for (cell = batch; cell->free.next;)
		cell = cell->free.next;
	cw_spin_lock(&shard->lock);
	cell->free.next = shard->free;
	shard->free = batch;
	cw_spin_unlock(&shard->lock);
}

void cw_cells_each(cow_region *region, enum cw_cell_type type, void (*each)(void *cell, void *arg),
		   void *arg)
{
	for (int shard = 0; shard < CW_SHARDS; shard++)
		for (struct cw_cell_page *page = region->shards[shard].pages; page;
		     page = page->next)
			for (size_t i = 0; i < CW_COUNT(page->cells); i++)
				if (page->cells[i].free.type == type)
					each(&page->cells[i], arg);
}
