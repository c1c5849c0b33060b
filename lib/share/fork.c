/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * fork() clones every handle.
 *
 * The parent makes the child a member, and takes its holds, before the fork. So a parent that exits
 * at once takes nothing from the child, and a failed fork leaves a member that is dead like any
 * other.
 *
 * A prepare handler cannot fail. If there is no membership or hold to be had, the parent instead
 * copies the bytes aside, and the child puts them back at the same addresses, in private memory. If
 * there is no memory for that either, the child's handles are empty.
 */
#include <stdlib.h>
#include <string.h>

#include "os/memory.h"
#include "share/watch.h"

#define RETRY_NS (50 * CW_MS)

/* A mapping in place would go on sharing writes with the child. */
static bool inherited(const cow_buf *buf)
{
	return !(buf->flags & COW_NOFORK) && !buf->orphan &&
	       !(buf->mapping && buf->mapping->state == CW_IN_PLACE &&
		 buf->proxy->sort != CW_FOREIGN && !(buf->flags & COW_SHARED));
}

static bool child_needs(const struct cw_proxy *proxy)
{
	return proxy->hold && proxy->refs > proxy->uninherited;
}

static bool maps_file(const cow_buf *buf)
{
	return buf->mapping && (buf->mapping->state == CW_MAPPED_SHARED ||
				buf->mapping->state == CW_MAPPED_PRIVATE);
}

static void reset_proxy(void *slot, void *unused)
{
	struct cw_proxy *proxy = slot;

	(void)unused;
	proxy->child_hold = proxy->uninherited = 0;
}

static void prepare_handle(void *slot, void *err)
{
	cow_buf *buf = slot;

	if (!inherited(buf)) {
		if (buf->proxy)
			buf->proxy->uninherited++;
		return;
	}
	cw_handle_mark_lazy(buf);
	if (buf->mapping && buf->mapping->state == CW_MAPPED_SHARED && cw_mapping_privatize(buf))
		*(int *)err = -ENOMEM;
}

static void hold_for_child(void *slot, void *arg)
{
	struct cw_proxy *proxy = slot;
	cow_region *region = cw_region_of(proxy);
	uint32_t hold;
	int *err = arg;

	if (!*err && child_needs(proxy) &&
	    !(*err = cw_hold_share(&region->core, proxy->context, region->child.id, CW_PAST_BUDGET,
				   &hold)))
		proxy->child_hold = hold;
}

static void reset_child_hold(void *proxy, void *unused)
{
	(void)unused;
	((struct cw_proxy *)proxy)->child_hold = 0;
}

static int admit_child(cow_region *region)
{
	/* First, or every try during a long repair would leave a dead member. */
	int err = cw_section_begin(&region->core);

	if (err)
		return err;
	cw_section_end(&region->core);
	err = cw_member_join(&region->core, &region->child);
	if (err)
		return err;
	cw_slots_each(region, CW_SLOT_PROXY, hold_for_child, &err);
	if (err) {
		cw_member_leave(&region->core, &region->child);
		cw_slots_each(region, CW_SLOT_PROXY, reset_child_hold, NULL);
	}
	return err;
}

/* Walks the copies: with no @bytes to measure them, then to fill them, and in the child to use
 * them. */
struct cursor {
	char *bytes;
	size_t size;
};

static void save_proxy(void *slot, void *arg)
{
	const struct cw_proxy *proxy = slot;
	struct cursor *cursor = arg;

	if (!proxy->child_hold)
		return;
	if (cursor->bytes)
		cw_proxy_read(proxy, cursor->bytes + cursor->size);
	cursor->size += proxy->size;
}

static void save_mapping(void *slot, void *arg)
{
	const cow_buf *buf = slot;
	struct cursor *cursor = arg;

	if (!inherited(buf) || !maps_file(buf) || buf->mapping->all_private)
		return;
	if (cursor->bytes)
		memcpy(cursor->bytes + cursor->size, buf->mapping->data, buf->size);
	cursor->size += buf->size;
}

/*
 * A mapping whose pages are all private needs no copy, and the child then has the writes that
 * other threads make until the fork itself. A proxy needs one only if it is read directly.
 */
static void choose_copies(void *slot, void *unused)
{
	cow_buf *buf = slot;
	struct cw_mapping *mapping = buf->mapping;

	(void)unused;
	if (!inherited(buf) || buf->flags & COW_SHARED)
		return;
	if (mapping)
		cw_merged_copy_for_child(mapping);
	if (!mapping) {
		buf->proxy->child_hold = buf->proxy->hold;
	} else if (maps_file(buf) && mapping->ceded) {
		cw_ceded_copy_for_child(buf);
		mapping->all_private = true;
	} else {
		mapping->all_private =
			mapping->state == CW_MAPPED_PRIVATE &&
			!cw_os_advise(mapping->start, mapping->pages * CW_PAGE, CW_ADVISE_PRIVATE);
	}
}

static void save_copies(cow_region *region)
{
	struct cursor cursor = { 0 };

	cw_log("a forked child gets private copies: %s", cow_last_error());
	cw_slots_each(region, CW_SLOT_HANDLE, choose_copies, NULL);
	cw_slots_each(region, CW_SLOT_HANDLE, save_mapping, &cursor);
	cw_slots_each(region, CW_SLOT_PROXY, save_proxy, &cursor);
	region->copies_size = cursor.size + 1;
	if (cw_os_map(-1, 0, region->copies_size, CW_MAP_ANONYMOUS, &region->copies))
		return;
	cursor = (struct cursor){ region->copies, 0 };
	cw_slots_each(region, CW_SLOT_HANDLE, save_mapping, &cursor);
	cw_slots_each(region, CW_SLOT_PROXY, save_proxy, &cursor);
}

/* False if another member is in the way, and there is still time to wait for it. */
static bool prepare(cow_region *region, uint64_t deadline)
{
	int err = 0;

	cw_tick(&region->core);
	cw_slots_each(region, CW_SLOT_PROXY, reset_proxy, NULL);
	cw_slots_each(region, CW_SLOT_HANDLE, prepare_handle, &err);
	if (!err)
		err = admit_child(region);
	if (err == -ETIMEDOUT && cw_os_now_ns() < deadline)
		return false;
	if (err)
		save_copies(region);
	return true;
}

static bool prepare_all(uint64_t deadline)
{
	int outer = cow_set_timeout(0);
	bool ready = true;

	for (cow_region *region = cw_regions(); region; region = region->next) {
		for (int shard = 0; shard < CW_SHARDS; shard++)
			cw_spin_lock(&region->shards[shard].lock);
		ready = ready && (!region->core.self.id || prepare(region, deadline));
	}
	cow_set_timeout(outer);
	return ready;
}

static void settle(cow_region *region)
{
	if (region->copies)
		cw_os_unmap(region->copies, region->copies_size);
	region->copies = NULL;
	region->child = (struct cw_membership){ 0 };
	for (int shard = 0; shard < CW_SHARDS; shard++)
		cw_spin_unlock(&region->shards[shard].lock);
}

/* A child needs no lock, only a section. Waiting for one is done with the other threads let in. */
static void before_fork(void)
{
	uint64_t deadline = cw_timeout_for_member();
	int saved = errno;

	for (cw_threads_block(); !prepare_all(deadline); cw_threads_block()) {
		for (cow_region *region = cw_regions(); region; region = region->next) {
			if (region->child.id)
				cw_member_leave(&region->core, &region->child);
			settle(region);
		}
		cw_threads_unblock(false);
		cw_os_pause(RETRY_NS);
	}
	cw_rcu_before_fork();
	cw_fork_set_prepared();
	errno = saved;
}

static void after_fork_in_parent(void)
{
	int saved = errno;

	cw_rcu_after_fork(false);
	for (cow_region *region = cw_regions(); region; region = region->next) {
		cw_vacate(&region->child);
		settle(region);
	}
	cw_threads_unblock(false);
	errno = saved;
}

static void take_child_hold(void *slot, void *unused)
{
	struct cw_proxy *proxy = slot;

	(void)unused;
	proxy->hold = proxy->child_hold;
}

static void restore_mapping(void *slot, void *arg)
{
	cow_buf *buf = slot;
	struct cursor *cursor = arg;
	struct cw_mapping *mapping = buf->mapping;

	if (!inherited(buf) || !maps_file(buf))
		return;
	mapping->state = CW_ANONYMOUS;
	if (mapping->all_private)
		return;
	if (!cursor->bytes ||
	    cw_os_map_at(mapping->start, -1, 0, mapping->pages * CW_PAGE, CW_MAP_ANONYMOUS))
		buf->flags |= COW_NOFORK;
	else
		memcpy(mapping->data, cursor->bytes + cursor->size, buf->size);
	cursor->size += buf->size;
}

/* One that cannot be restored is left with no data. */
static void restore_proxy(void *slot, void *arg)
{
	struct cw_proxy *proxy = slot;
	struct cursor *cursor = arg;
	bool saved = proxy->child_hold;

	if (proxy->sort == CW_FOREIGN)
		return;
	if (!saved || !cursor->bytes ||
	    (proxy->sort == CW_LAYERED &&
	     cw_os_map_at(proxy->data, -1, 0, proxy->size, CW_MAP_ANONYMOUS)))
		proxy->data = NULL;
	else
		memcpy(proxy->data, cursor->bytes + cursor->size, proxy->size);
	cursor->size += saved ? proxy->size : 0;
	if (proxy->sort == CW_LAYERED)
		free(proxy->layers);
	cw_region_of(proxy)->listed[proxy->context] = NULL;
	proxy->sort = CW_FOREIGN;
	proxy->wrapper = NULL;
	proxy->guarded = false;
	proxy->hold = 0;
}

static void demote_handle(void *slot, void *unused)
{
	cow_buf *buf = slot;

	(void)unused;
	/* A private copy of a COW_SHARED buffer would lose writes without a word. */
	if (buf->flags & COW_SHARED ||
	    (!buf->mapping && buf->proxy && !buf->proxy->data && buf->proxy->size))
		buf->flags |= COW_NOFORK;
	buf->flags &= COW_NOFORK;
}

/* The old window becomes private memory, and stays; the next call maps another. */
static void use_copies(cow_region *region)
{
	struct cw_region *r = &region->core;
	struct cursor cursor = { region->copies, 0 };

	if (cw_os_map_at(r->window, -1, 0, r->layout.size, CW_MAP_ANONYMOUS))
		cursor.bytes = NULL;
	cw_slots_each(region, CW_SLOT_HANDLE, restore_mapping, &cursor);
	cw_slots_each(region, CW_SLOT_PROXY, restore_proxy, &cursor);
	cw_slots_each(region, CW_SLOT_HANDLE, demote_handle, NULL);
	r->self = (struct cw_membership){ 0 };
	region->lost = true;
}

static void disown(void *slot, void *unused)
{
	cow_buf *buf = slot;

	(void)unused;
	if (inherited(buf))
		return;
	if (buf->mapping)
		buf->mapping->alias = NULL;
	buf->orphan = true;
	buf->size = 0;
	cw_handle_empty(buf);
}

static void after_fork_in_child(void)
{
	int saved = errno;

	cw_rcu_after_fork(true);
	cw_serve_forget();
	for (cow_region *region = cw_regions(); region; region = region->next) {
		for (int shard = 0; shard < CW_SHARDS; shard++)
			for (int size = 0; size < CW_CLASSES; size++)
				if (region->shards[shard].spares[size].count)
					region->shards[shard].spares[size].count = 0;
		cw_watches_disown(region);
		cw_aliases_revoke(region);
		if (region->child.id) {
			cw_member_inherit(&region->core, &region->child);
			cw_slots_each(region, CW_SLOT_PROXY, take_child_hold, NULL);
		} else if (region->core.self.id) {
			use_copies(region);
		}
		settle(region);
	}
	/* Only now: a handle's attachments may be in another region. */
	for (cow_region *region = cw_regions(); region; region = region->next)
		cw_slots_each(region, CW_SLOT_HANDLE, disown, NULL);
	cw_threads_unblock(true);
	errno = saved;
}

static int watch_error;

static void watch(void)
{
	watch_error = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

int cw_fork_watch(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch);
	return watch_error ? cw_fail(ENOMEM, "register fork handlers: out of memory") : 0;
}

/* Early, so that the program's own handlers run outside these, and can use the library. */
__attribute__((constructor)) static void watch_early(void)
{
	cw_fork_watch();
}
