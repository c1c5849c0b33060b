/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * From an address to its block, with no lock, call or thread-local storage: allocators call
 * madvise() under their own locks, and signal handlers call mprotect().
 *
 * Addresses are cut into granules no larger than any block. A granule's entry names the block that
 * has its last byte. A block that is not spanned is only ever looked for by its start, and has
 * that entry alone. Neither blocks nor leaves are ever unmapped, so a late reader is safe.
 */
#include <errno.h>
#include <sys/mman.h>

#include "preload/preload.h"

#define GRANULE CW_MIN_SIZE_LEAST
#define LEAF_ENTRIES ((size_t)1 << 16)
/* For addresses of 48 bits, which is all that mmap() gives unasked. */
#define LEAVES ((size_t)1 << 16)
/* Just under libcowshm's share of the default vm.max_map_count, past which it would copy. */
#define BLOCKS_MAX 16000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint16_t *leaves[LEAVES], *spare_leaf;
/* The first is not used. */
static struct cw_block blocks[BLOCKS_MAX + 1], *unused;
static unsigned top;

static size_t granule_of(const void *address)
{
	return (uintptr_t)address / GRANULE;
}

static uint16_t *leaf_of(size_t granule)
{
	/* Pairs with the release in need_leaf(). */
	return granule / LEAF_ENTRIES < LEAVES ? cw_acquire(&leaves[granule / LEAF_ENTRIES]) : NULL;
}

static struct cw_block *block_at(size_t granule)
{
	const uint16_t *leaf = leaf_of(granule);
	/* Pairs with the release in mark(). */
	unsigned index = leaf ? cw_acquire(&leaf[granule % LEAF_ENTRIES]) : 0;

	return index ? &blocks[index] : NULL;
}

struct cw_block *cw_table_find(const void *data)
{
	struct cw_block *block = block_at(granule_of(data));

	return block && cw_load(&block->data) == data ? block : NULL;
}

/* A block that is not in the range may be freed meanwhile, and its entry used for another. */
static bool cut_to(const struct cw_block *block, char **from, char **to)
{
	uint32_t generation = cw_acquire(&block->generation);
	char *start = cw_acquire(&block->start), *end = start + cw_acquire(&block->capacity);

	if (!cw_acquire(&block->spanned) || start >= *to || end <= *from || !(generation & 1) ||
	    generation != cw_load(&block->generation))
		return false;
	*from = MAX(*from, start);
	*to = MIN(*to, end);
	return true;
}

struct cw_block *cw_table_overlap(char **from, char **to)
{
	size_t granule = granule_of(*from), last = MIN(granule_of(*to), LEAVES * LEAF_ENTRIES);

	if (!cw_load(&top) || *from >= *to)
		return NULL;
	for (granule -= !!granule; granule <= last; granule++) {
		struct cw_block *block = block_at(granule);

		if (block && cut_to(block, from, to))
			return block;
		if (!leaf_of(granule))
			granule |= LEAF_ENTRIES - 1;
	}
	return NULL;
}

struct cw_block *cw_table_around(const void *address)
{
	char *from = (char *)address, *to = from + 1;

	return cw_table_overlap(&from, &to);
}

static bool need_spare_leaf(void)
{
	void *leaf = spare_leaf ? spare_leaf :
				  mmap(NULL, LEAF_ENTRIES * sizeof(*spare_leaf),
				       PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	spare_leaf = leaf == MAP_FAILED ? NULL : leaf;
	return spare_leaf;
}

static bool need_leaf(size_t leaf)
{
	if (leaves[leaf])
		return true;
	if (!need_spare_leaf())
		return false;
	cw_release(&leaves[leaf], spare_leaf);
	spare_leaf = NULL;
	return true;
}

static size_t end_granule(const char *start, size_t capacity, bool spanned)
{
	return spanned ? granule_of(start + capacity) : granule_of(start) + 1;
}

static bool need_leaves(const char *start, size_t capacity, bool spanned)
{
	size_t last = (end_granule(start, capacity, spanned) - 1) / LEAF_ENTRIES;

	for (size_t leaf = granule_of(start) / LEAF_ENTRIES; leaf <= last; leaf++)
		if (!need_leaf(leaf))
			return false;
	return true;
}

static void mark(struct cw_block *block, uint16_t index)
{
	size_t end = end_granule(block->start, block->capacity, block->spanned);

	cw_add(&block->generation, 1);
	for (size_t granule = granule_of(block->start); granule < end; granule++)
		cw_release(&leaves[granule / LEAF_ENTRIES][granule % LEAF_ENTRIES], index);
}

struct cw_block *cw_table_add(char *start, size_t capacity, bool anonymous)
{
	bool spanned = !anonymous || cw_merging;
	struct cw_block *block = NULL;

	pthread_mutex_lock(&lock);
	if (need_leaves(start, capacity, spanned) && (unused || top < BLOCKS_MAX)) {
		block = unused ? unused : &blocks[cw_add(&top, 1)];
		unused = block->next;
		*block = (struct cw_block){
			.start = start,
			.capacity = capacity,
			.generation = block->generation,
			.anonymous = anonymous,
			.spanned = spanned,
		};
		mark(block, block - blocks);
	}
	pthread_mutex_unlock(&lock);
	return block;
}

void cw_table_remove(struct cw_block *block)
{
	pthread_mutex_lock(&lock);
	mark(block, 0);
	cw_store(&block->data, NULL);
	block->next = unused;
	unused = block;
	pthread_mutex_unlock(&lock);
}

char *cw_map_aligned(size_t size, size_t alignment)
{
	size_t padding = MAX(alignment, CW_PAGE) - CW_PAGE;
	char *room = mmap(NULL, size + padding, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			  -1, 0);
	char *start = (char *)cw_round_up((uintptr_t)room, alignment);

	if (room == MAP_FAILED)
		return NULL;
	if (start > room)
		munmap(room, start - room);
	if (start < room + padding)
		munmap(start + size, room + padding - start);
	return start;
}

static char *move(const struct cw_block *block, size_t capacity, size_t alignment)
{
	char *moved = mremap(block->start, block->capacity, capacity,
			     alignment > CW_PAGE ? 0 : MREMAP_MAYMOVE),
	     *room;

	/* After a failure the room may have been unmapped, and be another thread's: it is left. */
	if (moved == MAP_FAILED && errno == ENOMEM && alignment > CW_PAGE &&
	    (room = cw_map_aligned(capacity, alignment)))
		moved = mremap(block->start, block->capacity, capacity,
			       MREMAP_MAYMOVE | MREMAP_FIXED, room);
	return moved;
}

bool cw_table_remap(struct cw_block *block, size_t capacity, size_t alignment)
{
	char *moved = MAP_FAILED, *data = block->data;

	pthread_mutex_lock(&lock);
	/* Nothing may fail once the pages have moved. */
	if (need_spare_leaf()) {
		/* The old address is free for the next allocator as soon as they have. */
		mark(block, 0);
		cw_store(&block->data, NULL);
		moved = move(block, capacity, alignment);
		if (moved != MAP_FAILED) {
			/* The spare is enough for the first. */
			block->spanned &= need_leaves(moved, capacity, block->spanned);
			block->start = moved;
			block->capacity = capacity;
		}
		cw_store(&block->data, data ? block->start : NULL);
		mark(block, block - blocks);
	}
	pthread_mutex_unlock(&lock);
	return moved != MAP_FAILED;
}

void cw_table_each(void (*each)(struct cw_block *block))
{
	for (unsigned index = cw_load(&top); index; index--)
		if (cw_acquire(&blocks[index].generation) & 1)
			each(&blocks[index]);
}
