/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Names, as users see them. Publishing packs a handle into one hold, and region/name.c makes the
 * name hold the same context. A lookup gets a hold of its own, and unpacks that.
 *
 * Waiting for a name is sleeping on its event and looking again. To create one exactly once, a
 * member claims it, runs the callback with no lock held, and publishes; the claim is a hold, and so
 * ends with its member.
 */
#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#include "os/memory.h"
#include "share/watch.h"

static int publish(cow_region *region, cow_buf *buf, const char *name)
{
	struct cw_binding binding = { .kind = COW_NAME_BUFFER, .size = cw_packed_size(buf) };
	uint32_t hold;
	int err = cw_pack(region, buf, false, &hold);

	if (err)
		return err;
	binding.context = region->core.holds[hold].context;
	err = cw_name_bind(&region->core, name, &binding);
	cw_drop(&region->core, hold);
	if (!err)
		cw_handle_mark_lazy(buf);
	return err;
}

int cow_publish(cow_buf *buf, const char *name)
{
	int err = cw_begin_sending(buf, name, "publish");

	return err ? err : cw_end(publish(cw_region_of(buf), buf, name));
}

/* -ENOENT, with no detail, if there is nothing newer. */
static int look_up(cow_region *region, const char *name, uint64_t *version, cow_buf **out)
{
	uint64_t found = *version;
	uint32_t hold;
	int err = out ? cw_begin(region) : cw_fail(EINVAL, "look up: nowhere to put it");

	if (err)
		return err;
	cw_tick(&region->core);
	err = cw_name_get(&region->core, name, COW_NAME_BUFFER, &found, &hold);
	if (!err && (err = cw_unpack(region, hold, true, out)))
		cw_drop(&region->core, hold);
	if (!err)
		*version = found;
	return cw_end(err);
}

int cow_lookup(cow_region *region, const char *name, cow_buf **out)
{
	uint64_t version = 0;
	int err = look_up(region, name, &version, out);

	return err == -ENOENT ? cw_name_missing(&region->core, name) : err;
}

static int wait_failed(cow_region *region, const char *name, int err)
{
	return cw_fail(-err, "region '%s': %s waiting for '%s'", region->core.name,
		       err == -EINTR ? "interrupted" : "timed out", name);
}

int cow_lookup_newer(cow_region *region, const char *name, uint64_t *version, int timeout_ms,
		     cow_buf **out)
{
	struct cw_timeout outer;
	int err;

	if (!version)
		return cw_fail(EINVAL, "look up: no version was given");
	outer = cw_timeout_begin(timeout_ms);
	err = look_up(region, name, version, out);
	if (err == -ENOENT && !timeout_ms)
		err = wait_failed(region, name, -ETIMEDOUT);
	while (err == -ENOENT) {
		struct cw_event *event = cw_name_event(&region->core, name);
		uint32_t armed = cw_event_arm(event);
		int woken;

		err = look_up(region, name, version, out);
		if (err == -ENOENT && (woken = cw_sleep(region, event, armed)))
			err = wait_failed(region, name, woken);
	}
	cw_timeout_end(outer);
	return err;
}

struct name_watch {
	cow_watch watch;
	const uint64_t *version; /* the user's, so the relay thread reads only the copy */
	uint64_t seen;
	char name[];
};

static bool name_due(cow_watch *watch, enum cw_look look)
{
	struct name_watch *self = (struct name_watch *)watch;

	if (look == CW_LOOK_ARMING)
		cw_store(&self->seen, *self->version);
	return cw_name_newer(&watch->region->core, self->name, cw_load(&self->seen));
}

int cow_name_watch(cow_region *region, const char *name, const uint64_t *version, cow_watch **out)
{
	struct name_watch *self;
	int err =
		version ? cw_begin(region) : cw_fail(EINVAL, "watch a name: no version was given");

	if (err || (err = cw_end(cw_name_check(&region->core, name))))
		return err;
	self = cw_os_calloc(1, sizeof(*self) + strlen(name) + 1);
	if (!self)
		return -ENOMEM;
	self->watch = (cow_watch){ .events = cw_name_event(&region->core, name),
				   .event_count = 1,
				   .due = name_due };
	self->version = version;
	memcpy(self->name, name, strlen(name) + 1);
	return cw_watch_start(region, &self->watch, out);
}

#define WORTH_MS_MAX 1000

struct claim {
	cow_region *region;
	uint64_t member; /* a child that the callback forks has no part in it */
	uint32_t hold;
};

/* Gives 0 with either a handle or the claim. */
static int look_up_or_claim(const char *name, struct claim *claim, cow_buf **out)
{
	struct cw_region *r = &claim->region->core;
	int err;

	while ((err = look_up(claim->region, name, &(uint64_t){ 0 }, out)) == -ENOENT) {
		struct cw_event *event = cw_name_event(r, name);
		uint32_t armed = cw_event_arm(event);
		uint64_t claimer;

		cw_fork_block();
		claim->member = r->self.id;
		err = cw_end(cw_name_claim(r, name, &claim->hold, &claimer));
		if (err != -EEXIST && err != -EBUSY)
			break;
		if (err == -EBUSY && (err = cw_sleep(claim->region, event, armed))) {
			cw_fork_block();
			cw_blame(r, err, claimer, "is creating");
			return cw_end(cw_fail(-err, "region '%s': %s '%s'", r->name,
					      cow_last_error(), name));
		}
	}
	return err;
}

/* Also when the callback's thread is cancelled, or it throws. */
static void give_up(void *arg)
{
	const struct claim *claim = arg;

	cw_fork_block();
	if (claim->member == claim->region->core.self.id)
		cw_drop(&claim->region->core, claim->hold);
	cw_fork_unblock();
}

/* Takes over @made. The caller gets what it created, even if the name is replaced at once. */
static int publish_created(cow_region *region, const char *name, cow_buf *made, cow_buf **out)
{
	cow_buf *handle = NULL;
	uint32_t hold;
	int err = cw_handle_check(made, out, "create");

	cw_fork_block();
	if (!err && !(err = cw_pack(region, made, true, &hold)) &&
	    (err = cw_unpack(region, hold, true, &handle)))
		cw_drop(&region->core, hold);
	cow_release(made);
	if (!err && !(err = publish(region, handle, name)))
		*out = handle;
	else
		cow_release(handle);
	return cw_end(err);
}

int cow_lookup_or_create(cow_region *region, const char *name,
			 int (*create)(cow_region *region, void *arg, cow_buf **out), void *arg,
			 int timeout_ms, cow_buf **out)
{
	struct claim claim = { region };
	struct cw_timeout outer;
	cow_buf *made = NULL;
	uint64_t began;
	int err;

	if (!create || !region)
		return cw_fail(EINVAL, "look up or create: no %s was given",
			       create ? "region" : "callback");
	outer = cw_timeout_begin(timeout_ms);
	err = look_up_or_claim(name, &claim, out);
	cw_timeout_end(outer);
	if (err || !claim.hold)
		return err;
	pthread_cleanup_push(give_up, &claim);
	began = cw_os_now_ns();
	err = create(region, arg, &made);
	if (err) {
		cow_release(made);
	} else {
		/* What took long to make is not given up for a short delay, or for a signal. */
		int worth_ms = MIN((cw_os_now_ns() - began) / CW_MS, WORTH_MS_MAX);
		int outer_ms = cow_set_timeout(timeout_ms < 0 ? -1 : MAX(timeout_ms, worth_ms));

		err = publish_created(region, name, made, out);
		cow_set_timeout(outer_ms);
	}
	pthread_cleanup_pop(true);
	return err;
}

int cow_unpublish(cow_region *region, const char *name)
{
	int err = cw_begin(region);

	return err ? err : cw_end(cw_name_remove(&region->core, name));
}

int cow_list(cow_region *region, int (*each)(const struct cow_name_info *info, void *arg),
	     void *arg)
{
	int err = each ? cw_begin_looking(region) : cw_fail(EINVAL, "list names: no callback");

	if (err)
		return err;
	cw_fork_unblock();
	return cw_name_list(&region->core, each, arg);
}
