/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The regions that this process is attached to. It has one attachment, and is one member, for each,
 * however often it opens it. The attachment lasts while the region is open or any handle is left,
 * so the last release may be what detaches; that is put off until the call has let go of its locks.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "buffer/alias.h"
#include "os/file.h"
#include "os/memory.h"

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static cow_region *regions;

static size_t listed_size(const cow_region *region)
{
	return region->core.layout.table_capacity[CW_CONTEXTS] * sizeof(void *);
}

int (*cw_unpin_idle)(cow_region *region, bool detaching);

int cw_unpin(cow_region *region, bool detaching)
{
	return cw_acquire(&cw_unpin_idle) ? cw_load(&cw_unpin_idle)(region, detaching) : 0;
}

static void detach(cow_region *region)
{
	cw_unpin(region, true);
	cw_aliases_trim(region);
	if (region->core.self.id)
		cw_member_leave(&region->core, &region->core.self);
	if (region->listed)
		cw_os_unmap(region->listed, listed_size(region));
	for (int shard = 0; shard < CW_SHARDS; shard++)
		cw_shard_destroy(&region->shards[shard]);
	cw_region_close(&region->core);
	cw_os_unmap(region, sizeof(*region));
}

static int join(cow_region *region)
{
	struct cw_region *r = &region->core;
	bool idle = !cw_any_member(r);
	char *listed;
	int err = idle ? cw_check_idle(r) : 0;

	if (err || (err = cw_migrate(r)))
		return err;
	err = cw_os_map(-1, 0, listed_size(region), CW_MAP_ANONYMOUS, &listed);
	if (err)
		return cw_region_failed(r, err);
	region->listed = (struct cw_proxy **)listed;
	err = cw_member_join(r, &r->self);
	/* The check has passed over what the last members left half changed, so repair that now. */
	if (!err && idle)
		cw_repair_if_needed(r);
	return err;
}

/* With the list locked: this process's membership of the same region, if it has one. */
static cow_region *twin_of(const cow_region *fresh)
{
	for (cow_region *other = regions; other && !fresh->core.inspecting; other = other->next)
		if (!other->core.inspecting && other->core.device == fresh->core.device &&
		    other->core.inode == fresh->core.inode &&
		    !memcmp(other->core.identity.id, fresh->core.identity.id,
			    sizeof(fresh->core.identity.id)))
			return other;
	return NULL;
}

/*
 * Plain names are each user's own. A process that has changed its user would not find its regions
 * again, and would make second ones.
 */
static bool kept_by_name(const char *name, cow_region **out)
{
	cow_region *region;

	if (!name)
		name = secure_getenv("COWSHM_REGION");
	if (!name || !*name)
		return false;
	pthread_mutex_lock(&list_lock);
	for (region = regions; region; region = region->next)
		if (!region->core.inspecting && !strcmp(region->core.identity.name, name) &&
		    region->core.user != geteuid())
			break;
	if (region) {
		cw_add(&region->opens, 1);
		*out = region;
	}
	pthread_mutex_unlock(&list_lock);
	return region;
}

static int enlist(cow_region *fresh, bool serving, cow_region **out)
{
	cow_region *region;
	int err = 0;

	for (int shard = 0; shard < CW_SHARDS; shard++)
		fresh->shards[shard].region = fresh;
	pthread_mutex_lock(&list_lock);
	region = twin_of(fresh);
	if (!region && (fresh->core.inspecting || !(err = join(fresh)))) {
		fresh->next = regions;
		region = regions = fresh;
	}
	if (region) {
		cw_add(&region->opens, 1);
		*out = region;
	}
	if (region && serving)
		cw_serve_begin(region);
	pthread_mutex_unlock(&list_lock);
	if (region != fresh)
		detach(fresh);
	return err;
}

int cw_attach(const char *name, int fd, size_t limit, unsigned flags, struct cw_access access,
	      cow_region **out)
{
	bool high = flags & COW_HIGH_FD, serving = flags & COW_SERVE;
	cow_region *fresh;
	char *memory;
	int err;

	flags &= ~(COW_HIGH_FD | COW_SERVE);
	cw_fork_block();
	if (fd < 0 && !access.grouped && !(flags & ~COW_EXISTING) && kept_by_name(name, out))
		return cw_end(0);
	err = cw_os_map(-1, 0, sizeof(*fresh), CW_MAP_ANONYMOUS, &memory);
	if (err)
		return cw_end(err);
	fresh = (cow_region *)memory;
	fresh->core.access = access;
	err = fd < 0 ? cw_region_open(&fresh->core, name, limit, flags) :
		       cw_region_open_fd(&fresh->core, fd, flags);
	if (err)
		cw_os_unmap(fresh, sizeof(*fresh));
	else if (high && (fd = cw_os_renumber(fresh->core.fd)) >= 0)
		fresh->core.fd = fd;
	return cw_end(err ? err : enlist(fresh, serving, out));
}

void cw_region_retain(cow_region *region)
{
	cw_add(&region->opens, 1);
}

void cow_region_close(cow_region *region)
{
	if (!region)
		return;
	cw_fork_block();
	if (!cw_sub(&region->opens, 1))
		cw_defer_collect();
	cw_fork_unblock();
}

/* All shards at once: a handle can be cloned from one into another. */
static bool unused(cow_region *region)
{
	size_t users = 0;

	if (cw_load(&region->opens))
		return false;
	for (int shard = 0; shard < CW_SHARDS; shard++) {
		cw_spin_lock(&region->shards[shard].lock);
		users += region->shards[shard].live;
	}
	users += cw_acquire(&region->opens);
	for (int shard = 0; shard < CW_SHARDS; shard++)
		cw_spin_unlock(&region->shards[shard].lock);
	return !users;
}

void cw_regions_collect(void)
{
	pthread_mutex_lock(&list_lock);
	for (cow_region **link = &regions; *link;) {
		cow_region *region = *link;

		if (unused(region)) {
			*link = region->next;
			cw_serve_end_if_idle();
			detach(region);
		} else {
			link = &region->next;
		}
	}
	pthread_mutex_unlock(&list_lock);
}

cow_region *cw_regions(void)
{
	return regions;
}

void cw_regions_lock(void)
{
	pthread_mutex_lock(&list_lock);
}

void cw_regions_unlock(void)
{
	pthread_mutex_unlock(&list_lock);
}

/* Only for tidiness: a rendezvous file that stays is stale, and is swept by the next creator. */
__attribute__((destructor)) static void leave_names(void)
{
	if (pthread_mutex_trylock(&list_lock))
		return;
	for (cow_region *region = regions; region; region = region->next)
		cw_rendezvous_leave(&region->core);
	pthread_mutex_unlock(&list_lock);
}

/* Be a member again, in a child that a fork left as none. */
static int rejoin(cow_region *region)
{
	struct cw_region *r = &region->core;
	int err = 0;

	pthread_mutex_lock(&list_lock);
	if (region->lost) {
		err = MIN(cw_region_fd(r), 0);
		if (err || (err = cw_region_map(r)))
			err = cw_region_failed(r, err);
		region->lost = err;
	}
	if (!err && !r->self.entry)
		err = cw_member_join(r, &r->self);
	pthread_mutex_unlock(&list_lock);
	return err;
}

int cw_begin(cow_region *region)
{
	int err;

	if (cw_unlikely(!region))
		return cw_fail(EINVAL, "no region was given");
	if (cw_unlikely(region->core.inspecting))
		return cw_fail(EROFS, "region '%s': it is open only for inspection",
			       region->core.name);
	cw_fork_block();
	if (cw_likely(cw_load(&region->core.self.entry)))
		return 0;
	err = rejoin(region);
	return err ? cw_end(err) : 0;
}

int cw_begin_looking(cow_region *region)
{
	int fd;

	if (!region || !region->core.inspecting)
		return cw_begin(region);
	cw_fork_block();
	fd = region->core.stacked ? cw_region_follow(&region->core) : 0;
	return fd < 0 ? cw_end(cw_region_failed(&region->core, fd)) : 0;
}

int cw_sleep(cow_region *region, struct cw_event *event, uint32_t armed)
{
	uint64_t deadline = cw_timeout_deadline();

	cw_fork_block();
	cw_tick(&region->core);
	cw_fork_unblock();
	return cw_event_sleep(event, armed, deadline);
}
