/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Freed blocks that stay mapped, so that the next of about their size takes no page faults.
 *
 * They are memory that the program does not use, so there are three bounds. All the processes of a
 * region together keep at most cw_warm_cap. A block that nobody wants for long goes. And before a
 * new block takes other memory, those go that would raise the program's peak.
 */
#include "preload/preload.h"

/* As long as the region keeps its own free memory warm. */
#define WARM_NS UINT64_C(10000000000)
/* The list is searched from end to end. */
#define WARM_BLOCKS_MAX 128
/* Warm blocks may raise the peak by this part of it, and by this part of what it has cost. */
#define PEAK_FRACTION 16
#define EVICTED_FRACTION 16
/* A block of at most this part of the peak is not worth unmapping all others for. */
#define TINY_FRACTION 32
/* Small blocks have little to gain from joining up, and may take turns within this much. */
#define SMALL_BYTES ((size_t)8 << 20)

/* Guards what follows. Nothing that takes a lock of this library is called while it is held. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct cw_block *warm; /* the last one freed comes first */
static size_t warm_bytes, live_bytes, peak_bytes, evicted_bytes;

/* Tell the other members what this one keeps, and give the most that it may. */
static size_t tell(void)
{
	uint64_t others = 0;

	cow_note_warm(cw_the_region(), warm_bytes, &others);
	return cw_warm_cap - MIN(others, cw_warm_cap);
}

/* Unlock, and end the oldest blocks, down to @cap bytes. Gives the bytes that went. */
static size_t cool_and_unlock(size_t cap)
{
	uint64_t now = warm ? cw_now_ns() : 0;
	struct cw_block **link = &warm, *cold;
	size_t had = warm_bytes, kept = 0;

	for (unsigned count = 0; *link && kept + (*link)->capacity <= cap &&
				 count < WARM_BLOCKS_MAX && (*link)->since_ns + WARM_NS > now;
	     link = &(*link)->next, count++)
		kept += (*link)->capacity;
	cold = *link;
	*link = NULL;
	warm_bytes = kept;
	if (cold)
		tell();
	pthread_mutex_unlock(&lock);
	for (struct cw_block *next; cold; cold = next) {
		next = cold->next;
		cw_block_destroy(cold);
	}
	return had - kept;
}

bool cw_warm_cool(void)
{
	pthread_mutex_lock(&lock);
	return cool_and_unlock(0);
}

/* How ill a block fits, or SIZE_MAX if it will not do. An anonymous one can be resized. */
static size_t misfit(const struct cw_block *block, size_t capacity)
{
	size_t has = block->capacity;

	if (cw_block_fits(block, capacity))
		return (has - capacity) / CW_PAGE;
	if (!block->anonymous || has > 4 * capacity || 4 * has < capacity)
		return SIZE_MAX;
	return MAX(has, capacity) - MIN(has, capacity);
}

struct cw_block *cw_warm_take(size_t capacity, size_t alignment)
{
	struct cw_block **best = NULL, *block = NULL;
	size_t least = SIZE_MAX;

	pthread_mutex_lock(&lock);
	for (struct cw_block **link = &warm; *link; link = &(*link)->next) {
		if (misfit(*link, capacity) < least && (uintptr_t)(*link)->start % alignment == 0) {
			least = misfit(*link, capacity);
			best = link;
		}
	}
	if (best) {
		block = *best;
		*best = block->next;
		warm_bytes -= block->capacity;
		tell();
	}
	pthread_mutex_unlock(&lock);
	return block;
}

/*
 * Blocks of the region go back there, where their memory stays warm and joins up for the new one.
 * Anonymous memory is lost, so a program that keeps coming back to sizes that went may keep more.
 */
static size_t most_kept_beside(size_t size)
{
	size_t live = cw_load(&live_bytes) + size, peak = MAX(cw_load(&peak_bytes), live);

	if (!cw_merging && size > peak / TINY_FRACTION)
		return size < SMALL_BYTES ? SMALL_BYTES : 0;
	return peak - live + peak / PEAK_FRACTION + cw_load(&evicted_bytes) / EVICTED_FRACTION;
}

void cw_warm_make_room(size_t size)
{
	pthread_mutex_lock(&lock);
	cw_add(&evicted_bytes, cool_and_unlock(most_kept_beside(size)));
}

void cw_warm_count_live(size_t from, size_t to)
{
	size_t live = cw_add(&live_bytes, to - from);

	if (live > cw_load(&peak_bytes))
		cw_store(&peak_bytes, live);
}

void cw_warm_keep(struct cw_block *block)
{
	if (block)
		block->since_ns = cw_now_ns();
	pthread_mutex_lock(&lock);
	if (block) {
		block->next = warm;
		warm = block;
		warm_bytes += block->capacity;
	}
	cool_and_unlock(warm ? tell() : 0);
}
