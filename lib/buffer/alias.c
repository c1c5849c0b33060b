/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A pinned buffer is mapped through an alias: another shared mapping of its blocks, which is
 * registered with CUDA as a whole or not at all.
 *
 * Registrations cannot overlap or grow, and a copy cannot cross the border of one. In the window, a
 * buffer across a border would need its registrations replaced, once no copy is using them. Aliases
 * can show the same blocks at other addresses, so such a buffer just gets a new one. That one also
 * takes in the aliases that it cuts, so a pool of batches soon lies in a few, and needs no more.
 *
 * They also keep these buffers from a forked child, which needs the window but loses the aliases.
 */
#include "buffer/alias.h"

#include <pthread.h>
#include <stdlib.h>

#include "os/memory.h"

/* Unused ones keep their page tables for a process that only fills batches, up to this many. */
#define IDLE_MAX 32

/* R580 drivers are reported to refuse 512 GiB. */
size_t cw_registration_max = (size_t)510 << 30;

/* For the lists, newest first, and the counts. Nothing waits under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Whole blocks of the file. */
struct blocks {
	uint64_t start, end;
};

static uint64_t end_of(const struct cw_alias *alias)
{
	return alias->offset + alias->size;
}

/* Whether other buffers may be put in it: all its blocks stay backed, and are fit to be kept. */
static bool lasting(const struct cw_alias *alias)
{
	return (alias->registered || alias->hold) && alias->size <= cw_registration_max &&
	       !cw_exposed(&alias->region->core, alias->offset, alias->size);
}

/* Locked. A registered one if possible, so that the buffer costs no registering. */
static struct cw_alias *find(const cow_region *region, struct blocks blocks)
{
	struct cw_alias *best = NULL;

	for (struct cw_alias *alias = region->aliases; alias; alias = alias->next)
		if (alias->offset <= blocks.start && blocks.end <= end_of(alias) &&
		    (!best || alias->registered > best->registered) &&
		    (alias->size == blocks.end - blocks.start || lasting(alias)))
			best = alias;
	return best;
}

/*
 * Locked. Only memory that is being used again gets a wider alias. Otherwise each of many buffers
 * that stay alive side by side would register its neighbours once more.
 */
static struct blocks widen(const cow_region *region, struct blocks blocks)
{
	struct blocks wide = blocks;

	for (uint64_t at = blocks.start, reached = at; at < blocks.end; at = reached) {
		for (const struct cw_alias *alias = region->aliases; alias; alias = alias->next) {
			if (at < alias->offset || end_of(alias) <= at || !lasting(alias))
				continue;
			reached = MAX(reached, end_of(alias));
			if (alias->size / CW_ABSORB_FACTOR > blocks.end - blocks.start)
				continue;
			wide.start = MIN(wide.start, alias->offset);
			wide.end = MAX(wide.end, end_of(alias));
		}
		if (reached == at)
			return blocks;
	}
	return wide.end - wide.start <= cw_registration_max ? wide : blocks;
}

/* Blocks beside the buffer must still be backed when the alias is registered. */
static bool pin_quickly(cow_region *region, struct blocks blocks, uint32_t *hold)
{
	struct cw_timeout outer = cw_timeout_begin(0);
	int err = cw_pin(&region->core, blocks.start, blocks.end - blocks.start, hold);

	cw_timeout_end(outer);
	return !err;
}

static int create(cow_region *region, struct blocks blocks, struct blocks wide,
		  struct cw_alias **out)
{
	struct cw_alias model = { .region = region, .users = 1 }, *alias;
	int fd = cw_region_fd(&region->core), err = MIN(fd, 0);

	if (err || !cw_mappings_take(1, false))
		return err ?: cw_fail(ENOMEM, "the library has its share of vm.max_map_count");
	if (wide.end - wide.start > blocks.end - blocks.start &&
	    pin_quickly(region, wide, &model.hold))
		blocks = wide;
	model.offset = blocks.start;
	model.size = blocks.end - blocks.start;
	alias = cw_os_calloc(1, sizeof(*alias));
	err = alias ? cw_os_map(fd, model.offset, model.size, CW_MAP_SHARED, &model.start) :
		      -ENOMEM;
	if (err) {
		cw_drop(&region->core, model.hold);
		cw_mappings_add(-1);
		free(alias);
		return err;
	}
	cw_os_advise(model.start, model.size, CW_ADVISE_NO_DUMP);
	pthread_mutex_lock(&lock);
	model.next = region->aliases;
	*alias = model;
	*out = region->aliases = alias;
	pthread_mutex_unlock(&lock);
	return 0;
}

void cw_alias_destroy(struct cw_alias *alias)
{
	cw_os_unmap(alias->start, alias->size);
	cw_mappings_add(-1);
	cw_drop(&alias->region->core, alias->hold);
	free(alias);
}

/* Keep only the newest @kept of those that are idle. One with a pin would keep memory too. */
static void destroy_idle(cow_region *region, unsigned kept)
{
	struct cw_alias *doomed = NULL, *alias;
	unsigned idle = 0;

	pthread_mutex_lock(&lock);
	for (struct cw_alias **link = &region->aliases; (alias = *link);) {
		if (alias->users || alias->registered || (!alias->hold && idle++ < kept)) {
			link = &alias->next;
			continue;
		}
		*link = alias->next;
		alias->next = doomed;
		doomed = alias;
	}
	pthread_mutex_unlock(&lock);
	while ((alias = doomed)) {
		doomed = alias->next;
		cw_alias_destroy(alias);
	}
}

int cw_alias_take(const struct cw_proxy *proxy, struct cw_alias **out)
{
	cow_region *region = cw_region_of(proxy);
	uint64_t offset = cw_file_offset(proxy, 0);
	struct blocks wide, blocks = { cw_round_down(offset, CW_HUGE),
				       cw_round_up(offset + MAX(proxy->size, 1), CW_HUGE) };

	pthread_mutex_lock(&lock);
	*out = find(region, blocks);
	if (*out)
		(*out)->users++;
	else
		wide = widen(region, blocks);
	pthread_mutex_unlock(&lock);
	return *out ? 0 : create(region, blocks, wide, out);
}

struct cw_alias *cw_alias_get(struct cw_alias *alias)
{
	if (!alias)
		return NULL;
	pthread_mutex_lock(&lock);
	alias->users++;
	pthread_mutex_unlock(&lock);
	return alias;
}

void cw_alias_put(struct cw_alias *alias)
{
	cow_region *region;
	bool idle;

	if (!alias)
		return;
	region = alias->region;
	pthread_mutex_lock(&lock);
	idle = !--alias->users && !alias->registered;
	pthread_mutex_unlock(&lock);
	if (idle)
		destroy_idle(region, IDLE_MAX);
}

void cw_alias_keep(struct cw_alias *alias)
{
	pthread_mutex_lock(&lock);
	alias->registered = true;
	pthread_mutex_unlock(&lock);
}

bool cw_alias_close(struct cw_alias *alias)
{
	struct cw_alias **link = &alias->region->aliases;
	bool idle;

	pthread_mutex_lock(&lock);
	idle = !alias->users;
	while (idle && *link != alias)
		link = &(*link)->next;
	if (idle)
		*link = alias->next;
	pthread_mutex_unlock(&lock);
	return idle;
}

void cw_aliases_trim(cow_region *region)
{
	destroy_idle(region, 0);
}

/* Addresses that the program may have stay taken, or they could come to show something else. */
void cw_aliases_revoke(cow_region *region)
{
	for (struct cw_alias *alias; (alias = region->aliases); free(alias)) {
		region->aliases = alias->next;
		(alias->users ? cw_os_revoke : cw_os_unmap)(alias->start, alias->size);
		cw_mappings_add(alias->users ? 0 : -1);
	}
}
