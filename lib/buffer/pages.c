/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Mapping a proxy's pages a second time, outside the window. The kernel allows a process only so
 * many mappings, and the program needs its own, so the library counts what it takes. Past its
 * share, callers copy instead.
 */
#include "buffer/buffer.h"
#include "os/limits.h"
#include "os/memory.h"

static unsigned mappings, mapping_share;

bool cw_mappings_take(unsigned count, bool optional)
{
	unsigned share = cw_load(&mapping_share);

	if (!share) {
		share = MIN(cw_os_mapping_limit() / 4, 1U << 18);
		cw_store(&mapping_share, share);
	}
	if (cw_add(&mappings, count) <= (optional ? share / 2 : share))
		return true;
	cw_sub(&mappings, count);
	return false;
}

void cw_mappings_add(int count)
{
	cw_add(&mappings, count);
}

uint64_t cw_file_offset(const struct cw_proxy *proxy, size_t page)
{
	const char *first = proxy->sort == CW_LAYERED ? proxy->layers->base : proxy->data;

	return first + page * CW_PAGE - cw_region_of(proxy)->core.window;
}

int cw_map_pages(struct cw_proxy *proxy, size_t page, size_t pages, bool shared, char **out)
{
	int fd = cw_region_fd(&cw_region_of(proxy)->core);

	if (fd < 0)
		return fd;
	return cw_os_map(fd, cw_file_offset(proxy, page), pages * CW_PAGE,
			 shared ? CW_MAP_SHARED : CW_MAP_PRIVATE, out);
}
