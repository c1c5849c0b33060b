/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * CUDA takes a host range only if it is wholly inside one registration or wholly outside all, and
 * registrations cannot overlap or grow. An alias (buffer/alias.c) is registered whole, and ends
 * only when nothing uses it, so none of this ever makes it wait. The window is registered in
 * ranges. This library's transfers split at their borders, so they only ever add some. Other CUDA
 * code does not, so a pin replaces those that cut its buffer.
 *
 * A transfer looks a range up and queues its DMA in one RCU read section. To end a registration:
 * mark it, wait for the readers, wait for the devices, and only then unregister. Meanwhile
 * transfers stage those bytes. If the devices cannot be waited for, the registration stays. Each
 * has a hold in the region that keeps every member from punching its blocks.
 *
 * Registering can wait for another member, and unregistering for the devices. So neither is done
 * under the lock: a thread lists the pages that it is changing, and others keep off just those.
 */
#include "gpu/ranges.h"

#include <cowshm/pin.h>
#include <pthread.h>
#include <stdlib.h>

#include "mapping/mapping.h"
#include "os/memory.h"
#include "os/pin.h"

struct change {
	struct change *next;
	struct cw_pages pages;
	cow_region *region;
};

struct range {
	struct range *next; /* under RCU, by address */
	struct cw_pages pages;
	bool usable;	 /* under RCU */
	bool registered; /* false only after failing to restore it */
	bool carried;	 /* under RCU: this library has queued DMA on it that holds nothing */
	int device;
	unsigned pins;
	cow_region *region;
	struct cw_alias *alias; /* whose pages these are; NULL in the window */
	uint32_t hold;
	/* For the thread that is ending it. */
	struct range *also;
	struct change ending;
};

/* Taken with fork blocked, so no fork finds it locked. Nothing waits under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct range *ranges;
static struct change *changes;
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

static struct cw_pages joined(struct cw_pages a, struct cw_pages b)
{
	return (struct cw_pages){ MIN(a.start, b.start), MAX(a.end, b.end) };
}

static bool has(const struct range *range, struct cw_pages pages)
{
	return range && range->pages.start <= pages.start && pages.end <= range->pages.end;
}

static uint64_t offset_of(const struct range *range)
{
	return range->alias ? range->alias->offset :
			      (uint64_t)(range->pages.start - range->region->core.window);
}

static bool in_pinned_pool(const struct range *range)
{
	return offset_of(range) >= range->region->core.layout.pool_offset[CW_POOL_PINNED];
}

/* The link to the first range that ends after @at. The acquires pair with the links' releases. */
static struct range **seek(const char *at, struct range **found)
{
	struct range **link = &ranges;

	while ((*found = cw_acquire(link)) && (*found)->pages.end <= at)
		link = &(*found)->next;
	return link;
}

enum cw_range_state cw_range_at(const char *at, size_t *size, bool unheld)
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
	*size = MIN(*size, cw_registration_max - (at - range->pages.start) % cw_registration_max);
	if (unheld)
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

/* Locked. False if another thread is changing some of these pages. */
static bool begin_change(struct change *change, cow_region *region, struct cw_pages pages)
{
	for (const struct change *other = changes; other; other = other->next)
		if (other->pages.start < pages.end && pages.start < other->pages.end)
			return false;
	*change = (struct change){ changes, pages, region };
	changes = change;
	return true;
}

static void end_change(const struct change *change)
{
	struct change **link = &changes;

	pthread_mutex_lock(&lock);
	while (*link != change)
		link = &(*link)->next;
	*link = change->next;
	pthread_mutex_unlock(&lock);
}

/* Locked, and lets go in between. */
static void wait_a_turn(unsigned *turns)
{
	pthread_mutex_unlock(&lock);
	cw_add(&cw_stalled_threads, 1);
	cw_os_backoff(turns);
	cw_sub(&cw_stalled_threads, 1);
	pthread_mutex_lock(&lock);
}

static void unregister_up_to(const struct range *range, const char *end)
{
	for (char *at = range->pages.start; at < end; at += cw_registration_max)
		cw_cuda_unregister(range->device, at);
}

/* In pieces, if it is more than the driver takes at once. */
static int enter(struct range *range)
{
	struct cw_pages pages = range->pages;
	int err = 0;

	for (char *at = pages.start; at < pages.end && !err; at += cw_registration_max)
		if ((err = cw_cuda_register(range->device, at,
					    MIN((size_t)(pages.end - at), cw_registration_max))))
			unregister_up_to(range, at);
	/* A forked child needs the window, and an alias's addresses must not come free in it. */
	cw_os_inherit_pages(pages.start, size_of(pages));
	range->registered = !err;
	cw_release(&range->usable, !err);
	return err;
}

/* Once it is unusable and its readers have left. Other code's copies have a pin or a hold. */
static bool may_have_dma(const struct range *range)
{
	/* Pairs with the count in cw_ranges_unpin(): a hold that took over from a pin is seen. */
	return !range->alias && (cw_acquire(&range->pins) || cw_load(&range->carried) ||
				 cw_transfers_hold(range->pages));
}

/* When ending a registration in the window waits for the devices. */
enum care {
	NEVER,	   /* it stays instead, if a copy may be using it */
	IF_IN_USE, /* by what this library knows */
	ALWAYS,	   /* for copies that it was not told of */
	DETACHING, /* the same, but it ends regardless: nothing is left that a copy could be for */
};

/* End the registrations of a chain of unusable ranges, or make those in the window usable again. */
static int withdraw(struct range *chain, enum care care)
{
	bool wait = false;
	int err = 0;

	if (!chain)
		return 0;
	cw_rcu_synchronize();
	for (const struct range *range = chain; range && !wait; range = range->also)
		wait = care >= ALWAYS ? !range->alias : may_have_dma(range);
	if (wait)
		err = care == NEVER ? -EBUSY : cw_cuda_drain();
	if (care == DETACHING)
		err = 0;
	for (struct range *range = chain; range; range = range->also) {
		if (err && !range->alias) {
			cw_release(&range->usable, range->registered);
		} else if (range->registered) {
			unregister_up_to(range, range->pages.end);
			range->registered = false;
		}
	}
	return err;
}

/* Locked. */
static void unlink_range(struct range *range)
{
	struct range *found;

	cw_release(seek(range->pages.start, &found), range->next);
}

/* Locked: whether a range with no pin should end now. */
typedef bool verdict(const struct range *range);

static bool any(const struct range *range)
{
	return range;
}

/* The next buffer there is unlikely to be pinned, and must not find a border in it. */
static bool outside_the_pool(const struct range *range)
{
	return !in_pinned_pool(range);
}

/* Its blocks are of no use to anybody until they have been punched. */
static bool exposed(const struct range *range)
{
	return cw_exposed(&range->region->core, offset_of(range), size_of(range->pages));
}

/* End the idle ranges of @region, or of any if that is NULL. It leaves those that are changing. */
static int sweep(const cow_region *region, verdict *unwanted, enum care care)
{
	struct range *chain = NULL, *range;
	int err;

	pthread_mutex_lock(&lock);
	for (range = ranges; range; range = range->next) {
		if (range->pins || (region && range->region != region) || !unwanted(range) ||
		    !begin_change(&range->ending, range->region, range->pages))
			continue;
		if (range->alias && !cw_alias_close(range->alias)) {
			changes = changes->next;
			continue;
		}
		cw_store(&range->usable, false);
		range->also = chain;
		chain = range;
	}
	pthread_mutex_unlock(&lock);
	if (!chain)
		return 0;
	err = withdraw(chain, care);
	pthread_mutex_lock(&lock);
	for (range = chain; range; range = range->also)
		if (!range->registered)
			unlink_range(range);
	pthread_mutex_unlock(&lock);
	cw_rcu_synchronize();
	while ((range = chain)) {
		bool ended = !range->registered;
		struct cw_alias *alias = range->alias;

		chain = range->also;
		if (ended)
			cw_drop(&range->region->core, range->hold);
		/* Last, since its addresses can then be another's, which must find them free. */
		if (alias) {
			pthread_mutex_lock(&lock);
			range->ending.pages = (struct cw_pages){ 0 };
			pthread_mutex_unlock(&lock);
			cw_alias_destroy(alias);
		}
		end_change(&range->ending);
		if (ended)
			free(range);
	}
	return err;
}

void cw_ranges_tidy(void)
{
	if (sweep(NULL, outside_the_pool, ALWAYS))
		cw_log("a registration stays for now: %s", cow_last_error());
}

static bool changing(const cow_region *region)
{
	const struct change *change = changes;

	while (change && change->region != region)
		change = change->next;
	return change;
}

static bool any_left(const cow_region *region)
{
	const struct range *range = ranges;

	while (range && range->region != region)
		range = range->next;
	return range || changing(region);
}

static int unpin_idle(cow_region *region, bool detaching)
{
	unsigned turns = 0;
	int err;

	if (!detaching) {
		cw_transfers_reap();
		err = sweep(region, any, ALWAYS);
		return err == -EBUSY ? 0 : err;
	}
	/* Another thread's sweep of all regions may have some of this one's. */
	for (bool left = true; left;) {
		sweep(region, any, DETACHING);
		pthread_mutex_lock(&lock);
		left = any_left(region);
		if (left)
			wait_a_turn(&turns);
		pthread_mutex_unlock(&lock);
	}
	return 0;
}

static void follow(const cow_buf *buf)
{
	const char *data = buf->proxy->data + buf->offset;
	struct range *range;
	int device;

	pthread_mutex_lock(&lock);
	seek(data, &range);
	device = range && range->pages.start <= data && range->pins ? range->device : -1;
	pthread_mutex_unlock(&lock);
	if (device >= 0 &&
	    cw_ranges_cover(cw_region_of(buf), buf->mapping->alias, (struct cw_pages){ 0 }, device))
		cw_log("a pinned buffer is mapped at a pageable address: %s", cow_last_error());
}

/*
 * Register a range like @model in the place of all that are within @change, and end that. It takes
 * over the rest of those too, so that a pool of buffers soon is one range.
 */
static int replace(const struct change *change, struct range model)
{
	struct range *range = cw_os_calloc(1, sizeof(*range)), *chain = NULL, *old, **link;
	uint64_t offset = offset_of(&model) - (model.pages.start - change->pages.start);
	struct cw_region *r = &model.region->core;
	int err = range ? cw_pin(r, offset, size_of(change->pages), &model.hold) : -ENOMEM;

	if (err)
		goto failed;
	*range = model;
	pthread_mutex_lock(&lock);
	for (seek(model.pages.start, &old); old && old->pages.start < model.pages.end;
	     old = old->next) {
		cw_store(&old->usable, false);
		old->also = chain;
		chain = old;
		if (old->pins || size_of(old->pages) / CW_ABSORB_FACTOR <= size_of(model.pages))
			range->pages = joined(range->pages, old->pages);
	}
	pthread_mutex_unlock(&lock);
	err = withdraw(chain, IF_IN_USE);
	if (!err && (err = enter(range)))
		for (old = chain; old; old = old->also)
			enter(old);
	if (err)
		goto failed;
	if (model.alias)
		cw_alias_keep(model.alias);
	cw_release(&cw_unpin_idle, unpin_idle);
	cw_release(&cw_pin_follow, follow);
	pthread_mutex_lock(&lock);
	link = seek(model.pages.start, &range->next);
	for (old = chain; old; old = old->also) {
		range->pins += old->pins;
		range->next = range->next->next;
	}
	cw_release(link, range);
	pthread_mutex_unlock(&lock);
	end_change(change);
	if (chain)
		cw_rcu_synchronize();
	for (; (old = chain); free(old)) {
		chain = old->also;
		cw_drop(r, old->hold);
	}
	sweep(model.region, exposed, NEVER);
	return 0;
failed:
	cw_drop(r, model.hold);
	free(range);
	end_change(change);
	return err;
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

static struct range model_of(cow_region *region, struct cw_alias *alias, struct cw_pages pages,
			     int device)
{
	if (alias)
		pages = (struct cw_pages){ alias->start, alias->start + alias->size };
	return (struct range){ .pages = pages, .device = device, .region = region, .alias = alias };
}

int cw_ranges_cover(cow_region *region, struct cw_alias *alias, struct cw_pages pages, int device)
{
	struct range model = model_of(region, alias, pages, device);
	char *base = alias ? alias->start : region->core.window;
	char *at = base + cw_round_down(model.pages.start - base, CW_HUGE);
	char *end = base + cw_round_up(model.pages.end - base, CW_HUGE);
	int err = 0;

	if (!in_pinned_pool(&model) || covered(model.pages))
		return 0;
	while (at < end && !err) {
		struct change change;
		struct range *next;
		bool mine;

		pthread_mutex_lock(&lock);
		seek(at, &next);
		model.pages = (struct cw_pages){ at, next ? MIN(next->pages.start, end) : end };
		at = next ? next->pages.end : end;
		/* What another thread is registering can be staged this once. */
		mine = model.pages.start < model.pages.end &&
		       begin_change(&change, region, model.pages);
		pthread_mutex_unlock(&lock);
		if (mine)
			err = replace(&change, model);
	}
	return err;
}

/* Locked: @pages, and the rest of the ranges that they cut. */
static struct cw_pages with_cut_ranges(struct cw_pages pages)
{
	struct range *old;

	for (seek(pages.start, &old); old && old->pages.start < pages.end; old = old->next)
		pages = joined(pages, old->pages);
	return pages;
}

int cw_ranges_pin(cow_region *region, struct cw_alias *alias, struct cw_pages *pages, int device)
{
	struct range model = model_of(region, alias, *pages, device), *first;
	uint64_t deadline = cw_timeout_for_member();
	struct change change;
	unsigned turns = 0;
	int err = 0;

	*pages = model.pages;
	/* A hold that has ended should not make a replacement wait. */
	if (!alias && !cow_is_pinned(pages->start, size_of(*pages)))
		cw_transfers_reap();
	pthread_mutex_lock(&lock);
	for (;; wait_a_turn(&turns)) {
		seek(pages->start, &first);
		if (has(first, *pages) && cw_load(&first->usable)) {
			cw_add(&first->pins, 1);
			break;
		}
		model.pins = begin_change(&change, region, with_cut_ranges(*pages));
		if (model.pins)
			break;
		if (cw_os_now_ns() >= deadline) {
			err = cw_fail(ETIMEDOUT, "timed out: another thread is changing the "
						 "registration of this memory");
			break;
		}
	}
	pthread_mutex_unlock(&lock);
	return model.pins ? replace(&change, model) : err;
}

void cw_ranges_unpin(struct cw_pages pages)
{
	struct range *range;
	bool unwanted;

	pthread_mutex_lock(&lock);
	seek(pages.start, &range);
	unwanted = range && !cw_sub(&range->pins, 1) && outside_the_pool(range);
	pthread_mutex_unlock(&lock);
	if (unwanted)
		cw_ranges_tidy();
}
