/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Pinning a buffer where it is. Only shared mappings are ever locked, never a private one. */
#include "os/pin.h"

#include <stdlib.h>

#include "gpu/ranges.h"
#include "mapping/mapping.h"
#include "os/memory.h"

_Static_assert(CW_EXTENTS_MAX == 1 + CW_CHUNKS_MAX, "a base and its chunks");

struct cow_pin {
	cow_region *region;
	unsigned forks; /* cw_forks() of its process */
	bool resident;
	cow_pin *next; /* of those that are */
	unsigned count;
	struct cw_pages extents[];
};

/* Taken with fork blocked, so no fork finds it locked. A child's list has its ancestors' pins too.
 */
static pthread_mutex_t residents_lock = PTHREAD_MUTEX_INITIALIZER;
static cow_pin *residents;

int cw_hold_beneath(const cow_buf *buf, cow_buf **out)
{
	struct cw_piece piece = { .size = buf->size };
	int err;

	if (buf->mapping)
		pthread_mutex_lock(&buf->mapping->lock);
	piece.proxy = buf->proxy ? cw_proxy_get(buf->proxy) : NULL;
	piece.offset = buf->offset;
	if (buf->mapping)
		pthread_mutex_unlock(&buf->mapping->lock);
	*out = NULL;
	if (!piece.proxy)
		return 0;
	err = cw_handle_new(cw_region_of(buf), piece, out);
	if (!err)
		(*out)->flags |= COW_NOFORK;
	return err;
}

/* A small buffer shares its pages, and its whole slab is taken so that no neighbour is cut. */
static struct cw_pages extent_of(const struct cw_region *r, uint32_t index)
{
	const struct cw_context *context = &r->contexts[index];
	char *start =
		r->window + (context->slab ? r->slabs[context->slab].offset : context->offset);

	return (struct cw_pages){ start, start + (context->slab ? CW_SLAB_SIZE :
								  context->pages * CW_PAGE) };
}

unsigned cw_extents_of(const cow_buf *buf, struct cw_pages extents[CW_EXTENTS_MAX])
{
	const struct cw_region *r = &cw_region_of(buf)->core;
	const struct cw_version *version;

	if (buf->proxy->sort == CW_FOREIGN)
		return 0;
	if (buf->proxy->sort == CW_PLAIN) {
		extents[0] = extent_of(r, buf->proxy->context);
		return 1;
	}
	version = buf->proxy->layers->version;
	extents[0] = extent_of(r, version->base);
	for (uint32_t i = 0; i < version->chunk_count; i++)
		extents[1 + i] = extent_of(r, version->chunks[i].context);
	return 1 + version->chunk_count;
}

/* Locked. Page locks do not nest, so spare what other pins cover. */
static void unlock_uncovered(struct cw_pages pages)
{
	while (pages.start < pages.end) {
		char *covered_to = pages.start, *free_to = pages.end;

		for (const cow_pin *pin = residents; pin; pin = pin->next) {
			for (unsigned i = 0; i < pin->count && pin->forks == cw_forks(); i++) {
				if (pin->extents[i].start > pages.start)
					free_to = MIN(free_to, pin->extents[i].start);
				else
					covered_to = MAX(covered_to, pin->extents[i].end);
			}
		}
		if (covered_to == pages.start)
			cw_os_unlock_pages(pages.start, free_to - pages.start);
		pages.start = covered_to == pages.start ? free_to : covered_to;
	}
}

static int lock_pages(cow_pin *pin, const struct cw_pages *extents, unsigned count)
{
	int err = 0;

	pthread_mutex_lock(&residents_lock);
	pin->next = residents;
	residents = pin;
	for (unsigned i = 0; i < count && !err; i++) {
		pin->extents[pin->count++] = extents[i];
		err = cw_os_lock_pages(extents[i].start, extents[i].end - extents[i].start);
	}
	pthread_mutex_unlock(&residents_lock);
	return err;
}

static void unlock_pages(cow_pin *pin)
{
	cow_pin **link = &residents;

	pthread_mutex_lock(&residents_lock);
	while (*link != pin)
		link = &(*link)->next;
	*link = pin->next;
	for (unsigned i = 0; i < pin->count && pin->forks == cw_forks(); i++)
		unlock_uncovered(pin->extents[i]);
	pthread_mutex_unlock(&residents_lock);
}

/* Not every device can register read-only pages, so a write guard is lifted for the moment. */
static int register_pages(cow_pin *pin, const cow_buf *held, struct cw_alias *alias,
			  const struct cw_pages *extents, unsigned count, int device)
{
	int err = 0;

	while (pin->count < count && !err) {
		struct cw_pages pages = extents[pin->count];

		if (!(held->flags & COW_PINNED))
			err = cw_os_protect(pages.start, pages.end - pages.start, true);
		if (!err && !(err = cw_ranges_pin(pin->region, alias, &pages, device)))
			pin->extents[pin->count++] = pages;
	}
	if (cw_load(&held->proxy->guarded))
		cw_os_protect(held->proxy->data, held->proxy->size, false);
	return err;
}

static int pin_held(const cow_buf *held, struct cw_alias *alias, bool resident, int device,
		    cow_pin **out)
{
	struct cw_pages extents[CW_EXTENTS_MAX];
	unsigned count = held ? cw_extents_of(held, extents) : 0;
	cow_pin *pin;
	int err;

	if (!count)
		return cw_fail(ENOTSUP, "they are in private memory, not in the region");
	if (resident && held->proxy->sort == CW_PLAIN) {
		uintptr_t first = (uintptr_t)held->proxy->data + held->offset;

		extents[0] = (struct cw_pages){ (char *)cw_round_down(first, CW_PAGE),
						(char *)cw_round_up(first + held->size, CW_PAGE) };
	}
	pin = cw_os_calloc(1, sizeof(*pin) + count * sizeof(*extents));
	if (!pin)
		return -ENOMEM;
	*pin = (cow_pin){ cw_region_of(held), cw_forks(), resident };
	cw_region_retain(pin->region);
	err = resident ? lock_pages(pin, extents, count) :
			 register_pages(pin, held, alias, extents, count, device);
	if (err)
		cow_pin_release(pin);
	else
		*out = pin;
	return err;
}

static int pin_buffer(const cow_buf *buf, bool resident, int device, cow_pin **out)
{
	cow_buf *held;
	int err = cw_handle_check(buf, out, "pin");

	if (err || (err = cw_begin(cw_region_of(buf))))
		return err;
	err = cw_hold_beneath(buf, &held);
	if (!err)
		err = pin_held(held, cw_alias_of(buf), resident, device, out);
	cow_release(held);
	return cw_end(err ? cw_fail(-err, "pin %zu bytes: %s", buf->size, cow_last_error()) : 0);
}

int cow_pin_gpu(const cow_buf *buf, int device, cow_pin **out)
{
	int err = cw_cuda_has_device(device);

	return err ? err : pin_buffer(buf, false, device, out);
}

int cow_pin_resident(const cow_buf *buf, cow_pin **out)
{
	return pin_buffer(buf, true, 0, out);
}

void cow_pin_release(cow_pin *pin)
{
	if (!pin)
		return;
	cw_fork_block();
	if (pin->resident)
		unlock_pages(pin);
	for (unsigned i = 0; !pin->resident && pin->forks == cw_forks() && i < pin->count; i++)
		cw_ranges_unpin(pin->extents[i]);
	cow_region_close(pin->region);
	free(pin);
	cw_fork_unblock();
}
