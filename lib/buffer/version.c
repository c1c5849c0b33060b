/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Reading a version: a base, and runs of pages that lie over it.
 *
 * Copies and comparisons go through the layers where they are, in the window. A pointer to the
 * whole needs a view: a private mapping of the base, with each run mapped or copied over it. Its
 * address is reserved with the proxy, and the runs are laid only if cow_data() is called.
 */
#include <stdlib.h>
#include <string.h>

#include "buffer/buffer.h"
#include "copy/copy.h"
#include "os/memory.h"

/* A run is mapped, at two kernel mappings each, or else copied into private pages. */
#define OVERLAYS_MAX 1024
/* When there are too many runs to map them all, only long ones are. */
#define LONG_RUN 8

static const struct cw_context *part(const struct cw_region *r, uint32_t index, enum cw_kind kind)
{
	const struct cw_context *context = &r->contexts[index];

	if (index >= cw_table_top(r, CW_CONTEXTS) || context->kind != kind ||
	    !cw_context_in_bounds(r, context))
		return NULL;
	return context;
}

/* Fill in @layers, unless the version is damaged. */
static bool resolve(const struct cw_region *r, const struct cw_proxy *proxy,
		    struct cw_layers *layers)
{
	const struct cw_version *version = (const struct cw_version *)proxy->data;
	const struct cw_context *base, *chunks[CW_CHUNKS_MAX];
	uint64_t next = 0;

	if (proxy->size < sizeof(*version) || version->chunk_count > CW_CHUNKS_MAX ||
	    proxy->size != sizeof(*version) + version->run_count * sizeof(struct cw_run) ||
	    !(base = part(r, version->base, CW_BUFFER)) || !version->pages ||
	    (uint64_t)version->base_page + version->pages > base->pages)
		return false;
	layers->version = version;
	layers->base = (const char *)cw_bytes(r, base) + version->base_page * CW_PAGE;
	for (uint32_t i = 0; i < version->chunk_count; i++) {
		chunks[i] = part(r, version->chunks[i].context, CW_CHUNK);
		if (!chunks[i])
			return false;
		layers->chunks[i] = cw_bytes(r, chunks[i]);
	}
	for (uint32_t i = 0; i < version->run_count; i++) {
		const struct cw_run *run = &version->runs[i];

		if (run->page < next || !run->pages || run->chunk >= version->chunk_count ||
		    ((uint64_t)run->chunk_page + run->pages) * CW_PAGE > chunks[run->chunk]->size)
			return false;
		next = (uint64_t)run->page + run->pages;
	}
	return next <= version->pages;
}

/*
 * The view's memory is had now, so that cow_data() cannot fail, and filled only if that is called.
 */
static int reserve_view(struct cw_proxy *proxy)
{
	if (cw_mappings_take(1, false)) {
		if (!cw_map_pages(proxy, 0, proxy->size / CW_PAGE, false, &proxy->data))
			return 0;
		cw_mappings_add(-1);
	}
	proxy->layers->in_heap = true;
	return cw_os_aligned(proxy->size, CW_PAGE, &proxy->data);
}

int cw_layers_create(cow_region *region, struct cw_proxy *proxy)
{
	struct cw_layers *layers = cw_os_calloc(1, sizeof(*layers));
	int err;

	if (!layers)
		return -ENOMEM;
	if (resolve(&region->core, proxy, layers)) {
		proxy->sort = CW_LAYERED;
		proxy->layers = layers;
		proxy->size = layers->version->pages * CW_PAGE;
		err = reserve_view(proxy);
	} else {
		err = cw_fail(EUCLEAN, "region '%s': damaged: version %u makes no sense",
			      region->core.name, proxy->context);
	}
	if (err)
		free(layers);
	return err;
}

void cw_layers_destroy(struct cw_proxy *proxy)
{
	if (proxy->layers->in_heap) {
		free(proxy->data);
	} else {
		cw_os_unmap(proxy->data, proxy->size);
		cw_mappings_add(-1 - (int)proxy->layers->overlays);
	}
	free(proxy->layers);
}

const struct cw_run *cw_version_seek(const struct cw_version *version, size_t page)
{
	size_t low = 0, high = version->run_count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (version->runs[middle].page + version->runs[middle].pages <= page)
			low = middle + 1;
		else
			high = middle;
	}
	return &version->runs[low];
}

const char *cw_proxy_source(const struct cw_proxy *proxy, size_t offset, size_t *size)
{
	const struct cw_layers *layers = proxy->layers;
	const struct cw_run *run;
	size_t start;

	if (proxy->sort != CW_LAYERED)
		return proxy->data + offset;
	run = cw_version_seek(layers->version, offset / CW_PAGE);
	if (run == layers->version->runs + layers->version->run_count)
		return layers->base + offset;
	start = run->page * CW_PAGE;
	if (offset < start) {
		*size = MIN(*size, start - offset);
		return layers->base + offset;
	}
	*size = MIN(*size, start + run->pages * CW_PAGE - offset);
	return cw_run_source(layers, run) + (offset - start);
}

void cw_proxy_read(const struct cw_proxy *proxy, char *to)
{
	for (size_t done = 0, step; done < proxy->size; done += step) {
		const char *from;

		step = proxy->size - done;
		from = cw_proxy_source(proxy, done, &step);
		memcpy(to + done, from, step);
	}
}

unsigned cw_layers_apply(const struct cw_proxy *proxy, size_t page, size_t pages, char *at)
{
	struct cw_region *r = &cw_region_of(proxy)->core;
	const struct cw_version *version = proxy->layers->version;
	const struct cw_run *run = cw_version_seek(version, page);
	const struct cw_run *end = version->runs + version->run_count;
	size_t shortest =
		cw_version_seek(version, page + pages) - run > OVERLAYS_MAX / 2 ? LONG_RUN : 1;
	int fd = cw_region_fd(r);
	unsigned overlays = 0;

	for (; run < end && run->page < page + pages; run++) {
		size_t from = MAX(run->page, page), to = MIN(run->page + run->pages, page + pages);
		const char *source =
			cw_run_source(proxy->layers, run) + (from - run->page) * CW_PAGE;
		char *target = at + (from - page) * CW_PAGE;

		if (to - from >= shortest && fd >= 0 && overlays < OVERLAYS_MAX &&
		    (uintptr_t)source % CW_PAGE == 0 && cw_mappings_take(2, true)) {
			overlays += 2;
			if (!cw_os_map_at(target, fd, source - r->window, (to - from) * CW_PAGE,
					  CW_MAP_PRIVATE))
				continue;
		}
		memcpy(target, source, (to - from) * CW_PAGE);
	}
	return overlays;
}

void cw_layers_show(struct cw_proxy *proxy)
{
	struct cw_layers *layers = proxy->layers;

	cw_fork_block();
	cw_spin_lock(&layers->lock);
	if (!cw_load(&layers->shown) && layers->in_heap) {
		cw_proxy_read(proxy, proxy->data);
	} else if (!cw_load(&layers->shown)) {
		layers->overlays = cw_layers_apply(proxy, 0, layers->version->pages, proxy->data);
		cw_os_protect(proxy->data, proxy->size, false);
	}
	/* Pairs with the acquire in cow_data(). */
	cw_release(&layers->shown, true);
	cw_spin_unlock(&layers->lock);
	cw_fork_unblock();
}
