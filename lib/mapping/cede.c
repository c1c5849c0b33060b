/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Mappings that the program manages itself, as the users of malloc do.
 *
 * Moving the bytes onto anonymous memory would lose what other threads write meanwhile. So a ceded
 * mapping stays over its base, private, and the library never maps anything onto it again unless
 * asked to discard pages. It no longer says what changed, so sharing it copies it.
 */
#include <string.h>

#include "mapping/mapping.h"
#include "os/bitmap.h"
#include "os/memory.h"

/* Replaced pages cut the mapping in three. */
#define CUT_MAPPINGS 2

static int cede(cow_buf *buf)
{
	struct cw_mapping *mapping = buf->mapping;
	int err = 0;

	if (mapping->state == CW_MAPPED_SHARED)
		err = cw_mapping_privatize(buf);
	if (err)
		return err;
	cw_history_destroy(mapping->history);
	mapping->history = NULL;
	mapping->ceded = mapping->punched = true;
	if (mapping->state == CW_IN_PLACE && !(((uintptr_t)mapping->data | buf->size) % CW_PAGE)) {
		mapping->start = mapping->data;
		mapping->pages = buf->size / CW_PAGE;
	}
	return 0;
}

/*
 * Block fork, unless one is under way: a handler of that may be waiting for a lock that the
 * caller has, or may be the caller. The fork has made the mapping private and keeps all others away
 * from it, so a mark is all that it takes then. Gives 0 for that, and 1 with fork blocked.
 */
static int enter_or_mark(struct cw_mapping *mapping)
{
	for (unsigned turns = 0;; cw_os_backoff(&turns)) {
		if (!cw_fork_is_prepared()) {
			if (cw_fork_try_block())
				return 1;
		} else if (cw_load(&mapping->state) == CW_MAPPED_SHARED || !mapping->address) {
			return cw_fail(EAGAIN, "cede: the process is forking");
		} else {
			(void)cw_swap(&mapping->ceded, true);
			if (cw_fork_is_prepared())
				return 0;
		}
	}
}

static int check(cow_buf *buf, const char *operation)
{
	int err = cw_handle_check(buf, buf, operation);

	if (err)
		return err;
	if (!buf->mapping)
		return cw_fail(EINVAL, "%s: the buffer is not mapped", operation);
	if (buf->flags & COW_SHARED ||
	    (buf->mapping->state == CW_IN_PLACE && buf->proxy->sort != CW_FOREIGN))
		return cw_fail(ENOTSUP, "%s: the buffer is mapped at its shared address",
			       operation);
	return 0;
}

int cow_cede(cow_buf *buf)
{
	struct cw_address *address = NULL;
	int err = check(buf, "cede");

	if (err || (err = enter_or_mark(buf->mapping)) <= 0)
		return err;
	pthread_mutex_lock(&buf->mapping->lock);
	if (!buf->mapping->address && !(address = buf->mapping->address = cw_address_new()))
		err = -ENOMEM;
	else
		err = cede(buf);
	pthread_mutex_unlock(&buf->mapping->lock);
	if (address)
		cw_address_insert(address, buf);
	return cw_end(err);
}

/* Put anonymous memory over pages [@from, @to), none of which has any yet. */
static bool replace(struct cw_mapping *mapping, size_t from, size_t to)
{
	bool adjoins = (from && cw_bit(mapping->replaced, from - 1)) ||
		       (to < mapping->pages && cw_bit(mapping->replaced, to));
	unsigned cuts = adjoins ? 0 : CUT_MAPPINGS;

	if (cuts && !cw_mappings_take(cuts, true))
		return false;
	mapping->overlays += cuts;
	if (cw_os_map_at(mapping->start + from * CW_PAGE, -1, 0, (to - from) * CW_PAGE,
			 CW_MAP_ANONYMOUS))
		return false;
	cw_bits_fill(mapping->replaced, from, to, true);
	return true;
}

static void zero_pages(struct cw_mapping *mapping, size_t from, size_t end)
{
	for (size_t to; from < end; from = to) {
		bool replaced = cw_bit(mapping->replaced, from);
		char *at = mapping->start + from * CW_PAGE;

		to = cw_bits_find(mapping->replaced, from, end, !replaced);
		if (replaced ? cw_os_advise(at, (to - from) * CW_PAGE, CW_ADVISE_DROP) != 0 :
			       !replace(mapping, from, to))
			memset(at, 0, (to - from) * CW_PAGE);
	}
}

static int discard(cow_buf *buf, size_t offset, size_t size)
{
	struct cw_mapping *mapping = buf->mapping;
	size_t page;

	if (offset > buf->size || size > buf->size - offset)
		return cw_fail(ERANGE, "discard %zu bytes from %zu: the buffer has %zu", size,
			       offset, buf->size);
	if (((uintptr_t)mapping->data + offset) % CW_PAGE || size % CW_PAGE)
		return cw_fail(EINVAL, "discard %zu bytes from %zu: they are not whole pages", size,
			       offset);
	if (!mapping->ceded)
		return cw_fail(EINVAL, "discard: the buffer is not ceded");
	if (!mapping->pages || mapping->state == CW_IN_PLACE) {
		memset(mapping->data + offset, 0, size);
		return 0;
	}
	/* What ceding during a fork has left undone. */
	cede(buf);
	if (!mapping->replaced)
		mapping->replaced = cw_os_calloc(cw_div_up(mapping->pages, 64), sizeof(uint64_t));
	if (!mapping->replaced)
		return -ENOMEM;
	page = (mapping->data + offset - mapping->start) / CW_PAGE;
	zero_pages(mapping, page, page + size / CW_PAGE);
	if (mapping->state == CW_MAPPED_PRIVATE)
		cw_mapping_punch_hidden(buf, mapping->replaced);
	return 0;
}

int cow_discard(cow_buf *buf, size_t offset, size_t size)
{
	int err = check(buf, "discard");

	if (err)
		return err;
	cw_fork_block();
	pthread_mutex_lock(&buf->mapping->lock);
	err = discard(buf, offset, size);
	pthread_mutex_unlock(&buf->mapping->lock);
	return cw_end(err);
}

void cw_ceded_copy_for_child(cow_buf *buf)
{
	const struct cw_mapping *mapping = buf->mapping;
	bool all = true;

	for (size_t page = 0; page < mapping->pages; page++)
		if (!mapping->replaced || !cw_bit(mapping->replaced, page))
			all &= !cw_os_advise(mapping->start + page * CW_PAGE, CW_PAGE,
					     CW_ADVISE_PRIVATE);
	/* The child sees the base through write-protected pages, so that stays held until exit. */
	if (!all)
		cw_proxy_get(buf->proxy);
}
