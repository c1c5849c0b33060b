/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * One file can be reached by routes that do not share its locks or its pages: an overlay and its
 * upper folder, two mounts, two machines. Members on different routes would take each other for
 * dead. So the header records the members' route, and a process on another one, as after any
 * reboot, copy or restart of a container, may change that only if nobody is left on the old one.
 *
 * Locks cannot tell that. But each member keeps one page of the file mapped, the witness, and the
 * kernel says whether a page has other mappings, by whichever route. Where routes do not even share
 * pages, a member's anchor still shows in /proc.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "os/limits.h"
#include "os/memory.h"
#include "os/pagemap.h"
#include "region/internal.h"

/* The low bits of the header's route count joins, so that each makes a change of route retry. */
#define JOINS UINT64_C(0xffff)
/* Those who ask map the witness too, for a moment. They take turns for about a second. */
#define DOUBT_TRIES 100
#define DOUBT_PAUSE_US 20000

/* In the middle of the member table, where nothing is punched and inspectors seldom read. */
static char *witness(const struct cw_region *r)
{
	return r->window + r->layout.table_offset[CW_MEMBERS] +
	       CW_MEMBERS_MAX / 2 * sizeof(struct cw_member);
}

static uint64_t fingerprint(const void *bytes, size_t size)
{
	uint64_t hash = UINT64_C(14695981039346656037); /* FNV-1a */

	for (size_t i = 0; i < size; i++)
		hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(1099511628211);
	return hash;
}

void cw_route_find(struct cw_region *r, int fd)
{
	struct {
		/* Of the file underneath, and so the same by every route on this machine. */
		char boot[40];
		uint64_t born[2];
		/* Of the route. */
		uint64_t device[2], inode, stacked;
	} facts = { .stacked = r->stacked };
	struct statx status = { 0 };

	cw_os_read_text("/proc/sys/kernel/random/boot_id", facts.boot, sizeof(facts.boot));
	statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status);
	if (status.stx_mask & STATX_BTIME) {
		facts.born[0] = status.stx_btime.tv_sec;
		facts.born[1] = status.stx_btime.tv_nsec;
	}
	cw_store(&r->file,
		 fingerprint(&facts, sizeof(facts.boot) + sizeof(facts.born)) << 1 | r->stacked);
	facts.device[0] = status.stx_dev_major;
	facts.device[1] = status.stx_dev_minor;
	facts.inode = status.stx_ino;
	cw_store(&r->route, fingerprint(&facts, sizeof(facts)) << 16 | (JOINS + 1));
	cw_os_advise(witness(r), CW_PAGE, CW_ADVISE_APART);
}

void cw_route_announce(struct cw_region *r)
{
	int fd;

	if (!r->route)
		return;
	cw_os_keep_mapped(witness(r));
	/* FUSE and NFS pass mapped writes on when any descriptor is closed. */
	fd = cw_region_fd(r);
	if (fd >= 0 && (fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) >= 0)
		close(fd);
}

static int by_another_route(uint32_t pid)
{
	return cw_fail(
		EXDEV,
		"a process (perhaps pid %u) uses it by a route whose locks do not show here, "
		"such as an overlay's upper folder or another mount: open it through the same "
		"mount and path",
		pid);
}

static int of_the_first_release(uint32_t pid)
{
	return cw_fail(
		EXDEV,
		"a process (perhaps pid %u) uses it through libcowshm 0.1, whose locks do not "
		"show here: end that process first",
		pid);
}

/* The pid of a member that can be seen to have its anchor still, or 0. */
static pid_t anchored(const struct cw_region *r)
{
	for (uint32_t entry = 1; entry < cw_table_top(r, CW_MEMBERS); entry++) {
		/* A frail member is not taken for dead anyway. */
		bool asked = cw_acquire(&r->members[entry].id) > cw_load(&r->header->frail);
		pid_t pid = asked ? cw_member_pid(&r->members[entry]) : 0;

		if (pid && cw_os_has_anchor(pid, r->inode))
			return pid;
	}
	return 0;
}

/* The first member that is not known to be gone, or NULL. */
static const struct cw_member *unaccounted(const struct cw_region *r)
{
	for (uint32_t entry = 1; entry < cw_table_top(r, CW_MEMBERS); entry++)
		if (cw_acquire(&r->members[entry].id) && !cw_member_vanished(&r->members[entry]))
			return &r->members[entry];
	return NULL;
}

static bool is_own(const struct cw_region *r, uint64_t route)
{
	return (route & ~JOINS) == cw_load(&r->route);
}

/* 0 if the route is this process's or may become so, 1 if it is as good; else why neither. */
static int judge(struct cw_region *r, int fd, uint64_t seen)
{
	const struct cw_member *member;
	int locked = cw_os_locked(fd, 1, CW_NUMBER_MAX), mapped;
	pid_t pid = locked ? 0 : anchored(r);

	if (locked < 0)
		return locked;
	if (pid && !(locked = cw_os_locked(fd, 1, CW_NUMBER_MAX)))
		return seen ? by_another_route(pid) : of_the_first_release(pid);
	if (is_own(r, seen))
		return 0;
	member = unaccounted(r);
	/* Members of format 1 record no route and keep no witness, but they use the header. */
	if (!seen && !locked && r->stacked && member && cw_os_mapped_twice(r->window) > 0)
		return of_the_first_release(cw_load(&member->pid));
	if (!seen)
		return 0;
	mapped = cw_os_mapped_twice(witness(r));
	if (locked && mapped)
		return 1;
	if (locked)
		return cw_fail(EXDEV,
			       "it has members whose memory is not this process's, as on "
			       "another machine: use it from one machine and mount at a time");
	if (mapped > 0)
		return by_another_route(member ? cw_load(&member->pid) : 0);
	/* A witness can be lost, to munlockall(), so it does not vouch for bypassing an overlay. */
	if (member && (cw_load(&r->header->file) ^ cw_load(&r->file)) == 1)
		return cw_fail(
			EXDEV,
			"pid %u joined it %s an overlay, and its locks do not show here: open "
			"it through the same mount, or if that process is gone, use a copy",
			cw_load(&member->pid), r->stacked ? "underneath" : "through");
	return 0;
}

static void look_away(struct cw_region *r)
{
	cw_os_unkeep(witness(r));
	cw_os_unkeep(r->window);
}

int cw_route_doubt(struct cw_region *r, int fd)
{
	uint64_t seen = cw_acquire(&r->header->route);
	int verdict;

	/* An inspector asks for each dead member, so it does not look far. */
	if (!cw_load(&r->route) || (r->inspecting && is_own(r, seen)))
		return 0;
	verdict = judge(r, fd, seen);
	if (!is_own(r, seen))
		look_away(r);
	return MIN(verdict, 0);
}

/* Whoever comes before the swap is seen by its witness, or makes the swap fail. */
static int try_to_take(struct cw_region *r, int fd)
{
	uint64_t frail = cw_acquire(&r->header->frail), seen, route;
	int verdict;

	cw_os_keep_mapped(witness(r));
	do {
		seen = cw_acquire(&r->header->route);
		verdict = judge(r, fd, seen);
		if (verdict < 0) {
			look_away(r);
			return verdict;
		}
		route = verdict ? seen & ~JOINS : r->route;
	} while (!cw_cas(&r->header->route, &seen, route | ((seen + 1) & JOINS)));
	if (!verdict)
		cw_store(&r->header->file, r->file);
	if (!verdict && !is_own(r, seen))
		cw_cas(&r->header->frail, &frail, 0);
	return 0;
}

static int patiently(struct cw_region *r, int fd, int (*try)(struct cw_region *r, int fd))
{
	int err;

	for (int tries = 1; (err = try(r, fd)) == -EXDEV && tries < DOUBT_TRIES; tries++)
		usleep(cw_os_now_ns() % DOUBT_PAUSE_US);
	return err;
}

int cw_route_check(struct cw_region *r, int fd)
{
	return patiently(r, fd, cw_route_doubt);
}

int cw_route_take(struct cw_region *r, int fd)
{
	int err = r->route ? patiently(r, fd, try_to_take) : 0;

	if (r->route && !err)
		cw_probe_space(r, fd);
	return err;
}
