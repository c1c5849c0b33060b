/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * How a member shows that it is alive, and how others tell. It locks the byte of the file at its
 * id, through a description that only its anchor refers to.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "os/memory.h"
#include "region/internal.h"

/* A long list of locks is read in parts, and can lose a line in between. */
#define LISTING_TRIES 3

static int lock_id(struct cw_region *r, int region_fd, struct cw_membership *membership)
{
	int fd = cw_os_reopen(region_fd, O_RDWR), err;

	if (fd < 0)
		return fd;
	membership->id = cw_add(&r->header->last_member, 1) & CW_MEMBER_IDS;
	CW_POINT("member.numbered");
	err = cw_os_lock_byte(fd, membership->id, F_WRLCK);
	if (!err)
		err = cw_os_anchor(fd, r->stacked, &membership->anchor);
	if (!err && membership == &r->self && !r->identity.name[0])
		err = cw_probe_coherence(r, fd, membership->anchor.page);
	close(fd);
	return err;
}

int cw_come_alive(struct cw_region *r, struct cw_membership *membership)
{
	int fd = cw_region_fd(r), err = MIN(fd, 0);
	bool own = membership == &r->self;

	if (!err && own)
		err = cw_route_take(r, fd);
	if (!err)
		err = lock_id(r, fd, membership);
	if (!err && r->rendezvous.request && (!own || r->rendezvous.owner != getpid()))
		err = cw_rendezvous_pass_on(r, &membership->name);
	if (!err && own && !(err = cw_os_anchor_secure(&membership->anchor)))
		err = cw_os_anchor_secure(&membership->name);
	if (err)
		cw_vacate(membership);
	return err;
}

/* A fork handler cannot fail, so the descriptor stays in place of the request. */
static bool secure_if_able(struct cw_region *r, struct cw_anchor *anchor)
{
	int err = cw_os_anchor_secure(anchor);

	if (err)
		cw_log("region '%s': descriptor %d stays open: %s", r->name, anchor->socket,
		       cow_last_error());
	anchor->socket = 0;
	return !err;
}

void cw_settle_in(struct cw_region *r)
{
	cw_os_advise(r->self.anchor.page, CW_PAGE, CW_ADVISE_NO_FORK);
	if (!secure_if_able(r, &r->self.anchor))
		for (uint64_t frail = 0; frail < r->self.id;)
			if (cw_cas(&r->header->frail, &frail, r->self.id))
				break;
	if (!secure_if_able(r, &r->self.name))
		cw_rendezvous_distrust(r);
	cw_rendezvous_inherit(r, &r->self.name);
	cw_route_announce(r);
}

void cw_vacate(struct cw_membership *membership)
{
	cw_os_anchor_drop(&membership->anchor);
	cw_os_anchor_drop(&membership->name);
	*membership = (struct cw_membership){ 0 };
}

pid_t cw_member_pid(const struct cw_member *member)
{
	struct stat status;

	if (stat("/proc/self/ns/pid", &status) || status.st_ino != cw_load(&member->pid_namespace))
		return 0;
	return MAX((pid_t)cw_load(&member->pid), 0);
}

bool cw_member_vanished(const struct cw_member *member)
{
	pid_t pid = cw_member_pid(member);

	return pid && cw_os_ended(pid);
}

/* The memberships whose locks have not been seen yet. */
struct unseen {
	struct cw_membership *memberships;
	unsigned count;
	uint64_t own;
};

static void strike_off(uint64_t id, void *arg)
{
	struct unseen *unseen = arg;

	if (id == unseen->own)
		unseen->own = 0;
	for (unsigned i = unseen->count; i--;)
		if (unseen->memberships[i].id == id)
			unseen->memberships[i] = unseen->memberships[--unseen->count];
}

/* With no descriptor to ask, the kernel's list of locks and the members' pids still tell much. */
static int keep_dead_by_hearsay(struct cw_region *r, struct cw_membership *memberships,
				unsigned count, int err)
{
	struct unseen unseen = { memberships, count, r->self.id };
	const struct cw_member *member = NULL;
	int dead = 0;

	for (int tries = 0; tries < LISTING_TRIES && unseen.count && !dead; tries++) {
		/* A list that lacks this member's own lock proves nothing. */
		if (cw_os_list_locks(r->device, r->inode, strike_off, &unseen) && r->self.id &&
		    !unseen.own)
			return unseen.count;
		for (unsigned i = 0; i < unseen.count; i++) {
			member = cw_member_with(r, memberships[i].id);
			if (member && cw_member_vanished(member))
				memberships[dead++] = memberships[i];
		}
	}
	if (dead || !unseen.count)
		return dead;
	return cw_fail(-err, "cannot tell whether member %" PRIu64 " (pid %u) is alive: %s",
		       memberships[unseen.count - 1].id, member ? cw_load(&member->pid) : 0,
		       cow_last_error());
}

/* Whether a missing lock may only mean that the program closed a descriptor. */
static int doubt_frail(const struct cw_region *r, uint64_t id)
{
	const struct cw_member *member =
		id <= cw_acquire(&r->header->frail) ? cw_member_with(r, id) : NULL;

	if (!member || cw_member_vanished(member))
		return 0;
	return cw_fail(
		ENOLCK,
		"cannot tell whether pid %u is alive: on this file system a forked child's lock "
		"needs io_setup, which failed",
		cw_load(&member->pid));
}

int cw_keep_dead(struct cw_region *r, struct cw_membership *memberships, unsigned count)
{
	int fd = count ? cw_region_fd(r) : 0, dead = 0, err = 0, doubt = 0;

	if (fd < 0)
		return keep_dead_by_hearsay(r, memberships, count, fd);
	for (unsigned i = 0; i < count && err >= 0; i++) {
		err = memberships[i].id < CW_NUMBER_MAX ? cw_os_locked(fd, memberships[i].id, 1) :
							  0;
		if (!err && doubt_frail(r, memberships[i].id))
			doubt = -ENOLCK;
		else if (!err)
			memberships[dead++] = memberships[i];
	}
	/* The number may have been closed, or have become another file's, meanwhile. */
	if ((dead || err < 0) && cw_region_fd(r) != fd)
		return 0;
	if (dead && r->inspecting)
		err = cw_route_doubt(r, fd);
	return err < 0 ? err : dead ? dead : doubt;
}

int cw_member_state(struct cw_region *r, uint64_t id)
{
	int dead = cw_keep_dead(r, &(struct cw_membership){ .id = id }, 1);

	return dead < 0 ? dead : !dead;
}

bool cw_member_alive(struct cw_region *r, uint64_t id)
{
	return cw_member_state(r, id) != 0;
}
