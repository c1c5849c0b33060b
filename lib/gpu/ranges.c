/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * CUDA takes a host range only if it is wholly inside one registration or wholly outside all, and
 * registrations cannot overlap or grow. This library's transfers split at the borders, so they only
 * ever add registrations. Other CUDA code does not, so a pin replaces those that cut its buffer.
 *
 * A transfer looks a range up and queues its DMA in one RCU read section. To end a registration:
 * mark it, wait for the readers, wait for the devices, and only then unregister. Meanwhile
 * transfers stage those bytes. A pin skips the wait for the devices if no copy can be using what it
 * replaces. Each registration has a hold in the region that keeps every member
 * from punching its blocks, which would silently part the window from the pages that DMA reads.
 */
#include "gpu/ranges.h"

#include <cowshm/pin.h>
#include <pthread.h>
#include <stdlib.h>

#include "buffer/buffer.h"
#include "os/memory.h"
#include "os/pin.h"

/*
 * A pin takes over the rest of a registration that it cuts, so that a pool of batches soon is one.
 * Beyond this many times the buffer's size, that would cost more than it is likely to save.
 */
#define ABSORB_FACTOR 32

struct range {
	struct range *next; /* under RCU, by address */
	struct cw_pages pages;
	bool usable;	 /* under RCU */
	bool registered; /* false only after failing to restore it */
	bool carried;	 /* under RCU: this library has queued DMA on it, perhaps holding nothing */
	int device;
	unsigned pins;
	cow_region *region;
	uint32_t hold;
};

/* Taken with fork blocked, so no fork finds it locked. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct range *ranges;
static unsigned forks;

static void forget_in_child(void)
{
	forks++;
	while (ranges) {
		struct range *range = ranges;

		ranges = range->next;
		free(range);
	}
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

unsigned cw_forks(void)
{
	return forks;
}

static size_t size_of(struct cw_pages pages)
{
	return pages.end - pages.start;
}

static bool in_pinned_pool(const cow_region *region, struct cw_pages pages)
{
	return pages.start >= region->core.window + region->core.layout.pool_offset[CW_POOL_PINNED];
}

/* The link to the first range that ends after @at. The acquires pair with the links' releases. */
static struct range **seek(const char *at, struct range **found)
{
	struct range **link = &ranges;

	while ((*found = cw_acquire(link)) && (*found)->pages.end <= at)
		link = &(*found)->next;
	return link;
}

enum cw_range_state cw_range_at(const char *at, size_t *size, bool for_dma)
{
	struct range *range;

	seek(at, &range);
	if (!range)
		return CW_UNREGISTERED;
	if (at < range->pages.start) {
		*size = MIN(*size, (size_t)(range->pages.start - at));
		return CW_UNREGISTERED;
	}
	*size = MIN(*size, (size_t)(range->pages.end - at));
	if (for_dma)
		cw_store(&range->carried, true);
	return cw_acquire(&range->usable) ? CW_REGISTERED : CW_CHANGING;
}

bool cow_is_pinned(const void *data, size_t size)
{
	size_t reach = size;
	bool pinned;

	cw_rcu_enter();
	pinned = cw_range_at(data, &reach, false) == CW_REGISTERED && reach == size;
	cw_rcu_exit();
	return pinned;
}

static int enter(struct range *range)
{
	struct cw_pages pages = range->pages;
	int err = cw_cuda_register(range->device, pages.start, size_of(pages));

	/* A forked worker will allocate these pages. Being shared, they are safe to inherit. */
	cw_os_inherit_pages(pages.start, size_of(pages));
	range->registered = !err;
	cw_release(&range->usable, !err);
	return err;
}

/* Once it is unusable and its readers have left. Other code's copies have a pin or a hold. */
static bool may_have_dma(const struct range *range)
{
	return range->pins || cw_load(&range->carried) || cw_transfers_hold(range->pages);
}

/* End the registrations of @count ranges from @first on. They stay in the list. */
static void withdraw(struct range *first, unsigned count, bool always_wait)
{
	struct range *range = first;
	bool wait = always_wait;

	for (unsigned i = 0; i < count; i++, range = range->next)
		cw_store(&range->usable, false);
	cw_rcu_synchronize();
	range = first;
	for (unsigned i = 0; i < count && !wait; i++, range = range->next)
		wait = may_have_dma(range);
	if (wait)
		cw_cuda_drain();
	for (range = first; count--; range = range->next)
		if (range->registered)
			cw_cuda_unregister(range->device, range->pages.start);
}

static void destroy(struct range *range)
{
	cw_drop(&range->region->core, range->hold);
	free(range);
}

/* Free @count ranges that have left the list. */
static void retire(struct range *first, unsigned count)
{
	cw_rcu_synchronize();
	while (count--) {
		struct range *range = first;

		first = range->next;
		destroy(range);
	}
}

static void remove_run(struct range **link, unsigned count)
{
	struct range *first = *link, *after = first;

	withdraw(first, count, true);
	for (unsigned i = 0; i < count; i++)
		after = after->next;
	cw_release(link, after);
	retire(first, count);
}

static void unpin_idle(cow_region *region, bool detaching)
{
	if (!detaching)
		cw_transfers_reap();
	pthread_mutex_lock(&lock);
	for (struct range **link = &ranges; *link;) {
		unsigned count = 0;

		for (struct range *range = *link; range && range->region == region && !range->pins;
		     range = range->next)
			count++;
		if (count)
			remove_run(link, count);
		else
			link = &(*link)->next;
	}
	pthread_mutex_unlock(&lock);
}

/* Register a range like @model in the place of the @count ranges from *@link on. */
static int replace(struct range **link, unsigned count, struct range model)
{
	struct cw_region *r = &model.region->core;
	struct range *range = cw_os_calloc(1, sizeof(*range)), *old = *link;
	int err = range ? cw_pin(r, model.pages.start - r->window, size_of(model.pages),
				 &model.hold) :
			  -ENOMEM;

	if (err) {
		free(range);
		return err;
	}
	*range = model;
	if (count)
		withdraw(old, count, false);
	err = enter(range);
	for (range->next = old; count && err; count--, old = old->next)
		enter(old);
	if (err) {
		destroy(range);
		return err;
	}
	for (unsigned i = 0; i < count; i++)
		range->next = range->next->next;
	cw_release(link, range);
	cw_release(&cw_unpin_idle, unpin_idle);
	if (count)
		retire(old, count);
	return 0;
}

static bool covered(struct cw_pages pages)
{
	size_t step = 0;

	cw_rcu_enter();
	for (; pages.start < pages.end; pages.start += step) {
		step = size_of(pages);
		if (cw_range_at(pages.start, &step, false) == CW_UNREGISTERED)
			break;
	}
	cw_rcu_exit();
	return pages.start == pages.end;
}

int cw_ranges_cover(cow_region *region, struct cw_pages pages, int device)
{
	char *window = region->core.window;
	char *at = window + cw_round_down(pages.start - window, CW_HUGE);
	char *end = window + cw_round_up(pages.end - window, CW_HUGE);
	int err = 0;

	if (!in_pinned_pool(region, pages) || covered(pages))
		return 0;
	pthread_mutex_lock(&lock);
	while (at < end && !err) {
		struct range *next, **link = seek(at, &next);
		struct cw_pages gap = { at, next ? MIN(next->pages.start, end) : end };

		if (gap.start < gap.end)
			err = replace(
				link, 0,
				(struct range){ .pages = gap, .device = device, .region = region });
		at = next ? next->pages.end : end;
	}
	pthread_mutex_unlock(&lock);
	return err;
}

int cw_ranges_pin(cow_region *region, struct cw_pages pages, int device)
{
	struct range model = { .pages = pages, .device = device, .pins = 1, .region = region };
	struct range *first, **link;
	unsigned count = 0;
	int err = 0;

	/* A hold that has ended should not make a replacement wait. */
	if (!cow_is_pinned(pages.start, size_of(pages)))
		cw_transfers_reap();
	pthread_mutex_lock(&lock);
	link = seek(pages.start, &first);
	for (struct range *old = first; old && old->pages.start < pages.end;
	     old = old->next, count++) {
		model.pins += old->pins;
		if (!old->pins && size_of(old->pages) / ABSORB_FACTOR > size_of(pages))
			continue;
		model.pages.start = MIN(model.pages.start, old->pages.start);
		model.pages.end = MAX(model.pages.end, old->pages.end);
	}
	if (count && first->usable && first->pages.start <= pages.start &&
	    first->pages.end >= pages.end)
		first->pins++;
	else
		err = replace(link, count, model);
	pthread_mutex_unlock(&lock);
	return err;
}

void cw_ranges_unpin(struct cw_pages pages)
{
	struct range *range, **link;

	pthread_mutex_lock(&lock);
	link = seek(pages.start, &range);
	if (range && !--range->pins && !in_pinned_pool(range->region, pages))
		remove_run(link, 1);
	pthread_mutex_unlock(&lock);
}
