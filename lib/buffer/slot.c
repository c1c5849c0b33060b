/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Memory for handles and proxies. A slot goes back to the shard that it came from, and its page
 * says which that is. It does not come from malloc, which is slower, and may be the preload.
 */
#include <string.h>

#include "buffer/buffer.h"
#include "os/memory.h"

/* Arenas double in size, so that a million buffers take a dozen kernel mappings. */
#define ARENA_MIN ((size_t)1 << 20)
#define ARENA_MAX ((size_t)64 << 20)

_Static_assert(sizeof(struct cw_slot_page) == CW_PAGE_MIN, "a slot finds its page by its address");

/* On its own first page. */
struct cw_arena {
	struct cw_arena *next;
	size_t size, used;
};

int cw_shard_grow(struct cw_shard *shard)
{
	struct cw_arena *arena = shard->arenas;
	struct cw_slot_page *page;

	if (!arena || arena->used == arena->size) {
		size_t size = arena ? MIN(2 * arena->size, ARENA_MAX) : ARENA_MIN;
		char *memory;
		int err = cw_os_map(-1, 0, size, CW_MAP_ANONYMOUS, &memory);

		if (err)
			return err;
		arena = (struct cw_arena *)memory;
		*arena = (struct cw_arena){ shard->arenas, size, CW_PAGE_MIN };
		shard->arenas = arena;
	}
	page = (struct cw_slot_page *)((char *)arena + arena->used);
	arena->used += CW_PAGE_MIN;
	page->shard = shard;
	page->next = shard->pages;
	shard->pages = page;
	for (size_t i = CW_COUNT(page->slots); i--;) {
		page->slots[i].free.next = shard->free;
		shard->free = &page->slots[i];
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

void *cw_slot_new(cow_region *region, enum cw_slot_type type)
{
	struct cw_shard *shard = cw_my_shard(region);
	union cw_slot *slot = NULL;

	cw_spin_lock(&shard->lock);
	if (!cw_fault(ENOMEM) && !cw_slots_need(shard)) {
		slot = cw_slot_take(shard);
		memset(slot, 0, sizeof(*slot));
		slot->free.type = type;
	} else {
		cw_set_error("make a handle: out of private memory");
	}
	cw_spin_unlock(&shard->lock);
	return slot;
}

void cw_slot_free(void *slot)
{
	struct cw_shard *shard = cw_home(slot);

	cw_spin_lock(&shard->lock);
	cw_slot_put(shard, slot);
	if (!cw_load(&shard->region->opens))
		cw_defer_collect();
	cw_spin_unlock(&shard->lock);
}

void cw_slots_each(cow_region *region, enum cw_slot_type type, void (*each)(void *slot, void *arg),
		   void *arg)
{
	for (int shard = 0; shard < CW_SHARDS; shard++)
		for (struct cw_slot_page *page = region->shards[shard].pages; page;
		     page = page->next)
			for (size_t i = 0; i < CW_COUNT(page->slots); i++)
				if (page->slots[i].free.type == type)
					each(&page->slots[i], arg);
}
