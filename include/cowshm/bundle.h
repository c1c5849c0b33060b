/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Bundles: the caller's own bytes plus a list of buffers of any kind, which are cloned, sent and
 * published as one. They carry nested containers with no copy. Include <cowshm.h>.
 */
#ifndef COWSHM_BUNDLE_H
#define COWSHM_BUNDLE_H

#include <cowshm/base.h>

/**
 * cow_bundle_create() - Make a bundle, which the caller releases.
 * @bytes: are copied, and become the bundle's cow_data() and cow_size().
 * @items: stay the caller's. The bundle holds a lazy snapshot of each, with its description. Those
 *         of another region are copied.
 *
 * Return: as cow_alloc().
 */
COW_API int cow_bundle_create(cow_region *region, const void *bytes, size_t size,
			      cow_buf *const *items, size_t count, cow_buf **out);

/**
 * cow_bundle_count() - The number of items; 0 for anything but a bundle.
 */
COW_API size_t cow_bundle_count(const cow_buf *bundle);

/**
 * cow_bundle_get() - Clone item @index. The caller releases it, before or after the bundle.
 *
 * Return: 0, -ERANGE, -EPROTOTYPE if @bundle is none, or as cow_clone().
 */
COW_API int cow_bundle_get(const cow_buf *bundle, size_t index, cow_buf **out);

#endif
