/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * cow_map(): a pointer that never moves, and that may be written through at any time.
 *
 * The window will not do for that, since a clone must stop seeing the writes, and the window's
 * pages cannot be made private to one handle. So the handle gets a mapping of its own, which one
 * mmap() can later switch from shared to private under the writer's feet. It goes back only while
 * nobody writes, onto a copy (ahead.c).
 *
 * Where that cannot be had or would not pay, the pointer is to memory that no snapshot can share,
 * and sharing copies it: small buffers go to the heap, and pinned or wrapped memory stays in place.
 */
#include "mapping/mapping.h"

#include <stdlib.h>

#include "os/memory.h"

/* Up to here a mapping has mostly small pages, which writes would fault in one by one. */
#define POPULATE_MAX (2 * CW_HUGE)
/* From here on, taking down the page tables of small pages takes milliseconds. */
#define ASIDE_MIN (16 * CW_HUGE)

void (*cw_pin_follow)(const cow_buf *buf);

/* Stores before the switch are in the file, and those after it in private pages. None is lost. */
int cw_mapping_privatize(cow_buf *buf)
{
	struct cw_mapping *mapping = buf->mapping;
	int fd = cw_region_fd(&cw_region_of(buf)->core), err;

	if (fd < 0)
		return fd;
	err = cw_os_map_at(mapping->start, fd, cw_file_offset(buf->proxy, buf->offset / CW_PAGE),
			   mapping->pages * CW_PAGE, CW_MAP_PRIVATE);
	if (!err)
		cw_store(&mapping->state, CW_MAPPED_PRIVATE);
	return err;
}

int cw_mapping_privatize_quickly(cow_buf *buf)
{
	struct cw_mapping *mapping = buf->mapping;

	if (cw_context_of(buf->proxy)->flags & CW_HOLEY && buf->size >= ASIDE_MIN &&
	    !mapping->aside && cw_mappings_take(1, true)) {
		mapping->overlays++;
		mapping->aside = cw_os_set_aside(mapping->start, mapping->pages * CW_PAGE);
	}
	return cw_mapping_privatize(buf);
}

struct cw_proxy *cw_mapping_moved(cow_buf *buf, struct cw_proxy *proxy, size_t page)
{
	struct cw_mapping *mapping = buf->mapping;
	struct cw_proxy *old = buf->proxy;

	if (mapping->aside)
		cw_os_unmap(mapping->aside, mapping->pages * CW_PAGE);
	mapping->aside = NULL;
	cw_mappings_add(-(int)mapping->overlays);
	mapping->overlays = 0;
	mapping->punched = false;
	buf->proxy = cw_proxy_get(proxy);
	buf->offset = page * CW_PAGE + (mapping->data - mapping->start);
	return old;
}

static int map_in_heap(const cow_buf *buf, struct cw_mapping *mapping)
{
	int err = cw_os_aligned(buf->size, buf->size > CW_SMALL_MAX ? CW_PAGE : CW_ALIGN,
				&mapping->data);

	if (!err)
		cw_handle_read(buf, 0, buf->size, mapping->data);
	mapping->state = CW_IN_HEAP;
	return err;
}

/* @piece is what will lie beneath the mapping. */
static int map_file(struct cw_piece piece, bool sole, struct cw_mapping *mapping)
{
	size_t page = piece.offset / CW_PAGE;
	int err;

	mapping->pages = cw_div_up(piece.offset + piece.size, CW_PAGE) - page;
	err = cw_map_pages(piece.proxy, page, mapping->pages, sole, &mapping->start);
	if (err)
		return err;
	mapping->data = mapping->start + piece.offset % CW_PAGE;
	mapping->state = sole ? CW_MAPPED_SHARED : CW_MAPPED_PRIVATE;
	if (piece.proxy->sort == CW_LAYERED)
		mapping->overlays =
			cw_layers_apply(piece.proxy, page, mapping->pages, mapping->start);
	else if (sole && piece.size <= POPULATE_MAX &&
		 !(cw_context_of(piece.proxy)->flags & CW_HOLEY))
		cw_os_populate(mapping->start, mapping->pages * CW_PAGE);
	return 0;
}

static bool map_in_place(const cow_buf *buf, struct cw_mapping *mapping)
{
	char *data = buf->proxy->data + buf->offset;

	if (buf->proxy->sort != CW_FOREIGN && !(buf->flags & COW_SHARED)) {
		if (!(buf->flags & COW_PINNED) || cw_alias_take(buf->proxy, &mapping->alias))
			return false;
		data = cw_alias_address(mapping->alias, data);
	}
	mapping->data = data;
	mapping->state = CW_IN_PLACE;
	return true;
}

/* Set up @mapping, and say in *@beneath what the handle is to refer to from then on. */
static int choose_memory(cow_buf *buf, struct cw_mapping *mapping, struct cw_piece *beneath)
{
	struct cw_proxy *proxy = buf->proxy;
	/* Only a pinned buffer loses much by a private mapping. */
	size_t at_stake = buf->flags & COW_PINNED ? buf->size : MIN(buf->size, CW_HUGE / 2);
	bool sole =
		buf->flags & COW_SHARED || !cw_load(&buf->lazy) || cw_handle_sole(buf, at_stake);
	bool foreign = proxy->sort == CW_FOREIGN;
	int err = 0;

	*beneath = (struct cw_piece){ proxy, buf->offset, buf->size };
	if (sole && map_in_place(buf, mapping)) {
		cw_proxy_get(proxy);
		return 0;
	}
	if (buf->size >= CW_MAP_MIN && cw_mappings_take(1, false)) {
		if (foreign)
			err = cw_handle_copy(cw_region_of(buf), buf, 0, buf->size, beneath);
		else
			cw_proxy_get(proxy);
		if (!err && (err = map_file(*beneath, sole || foreign, mapping)))
			cw_proxy_put(beneath->proxy);
		if (!err)
			return 0;
		cw_mappings_add(-1);
		cw_log("cow_map() copies to private memory: %s", cow_last_error());
	}
	*beneath = (struct cw_piece){ 0 };
	return map_in_heap(buf, mapping);
}

void cw_mapping_destroy(struct cw_mapping *mapping)
{
	if (mapping->address)
		cw_address_remove(mapping->address);
	if (mapping->state == CW_IN_HEAP) {
		free(mapping->data);
	} else if (mapping->state != CW_IN_PLACE) {
		cw_os_unmap(mapping->start, mapping->pages * CW_PAGE);
		cw_mappings_add(-1 - (int)mapping->overlays);
	}
	if (mapping->aside)
		cw_os_unmap(mapping->aside, mapping->pages * CW_PAGE);
	cw_merged_release(mapping);
	cw_mappings_add(-(int)mapping->merged.mappings);
	cw_alias_put(mapping->alias);
	cw_history_destroy(mapping->history);
	pthread_mutex_destroy(&mapping->lock);
	free(mapping->replaced);
	free(mapping);
}

static int map(cow_buf *buf)
{
	struct cw_mapping *mapping = cw_os_calloc(1, sizeof(*mapping));
	struct cw_address *address = mapping ? cw_address_new() : NULL;
	struct cw_piece beneath;
	int err = address ? choose_memory(buf, mapping, &beneath) : -ENOMEM;

	if (err) {
		free(address);
		free(mapping);
		return err;
	}
	pthread_mutex_init(&mapping->lock, NULL);
	cw_proxy_put(buf->proxy);
	buf->proxy = beneath.proxy;
	buf->offset = beneath.offset;
	buf->mapping = mapping;
	cw_store(&buf->lazy, mapping->state == CW_MAPPED_PRIVATE);
	/* Those left out could overlap others. */
	if (buf->flags & COW_SHARED || (buf->proxy && buf->proxy->sort == CW_FOREIGN))
		free(address);
	else
		cw_address_insert(mapping->address = address, buf);
	if (mapping->alias && cw_acquire(&cw_pin_follow))
		cw_load (&cw_pin_follow)(buf);
	return 0;
}

int cow_map(cow_buf *buf, void **out)
{
	int err = cw_handle_check(buf, out, "map");

	if (!err && !buf->mapping && !(err = cw_begin(cw_region_of(buf))))
		err = cw_end(map(buf));
	if (!err)
		*out = buf->mapping->data;
	return err;
}
