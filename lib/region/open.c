/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* From a name, a path or a descriptor to a mapped region. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "os/memory.h"
#include "region/region.h"

/* A search of all /proc that found no descriptor is not repeated for this long. */
#define SEARCH_PAUSE_NS UINT64_C(1000000000)

static int access_mode(const struct cw_region *r)
{
	return r->inspecting ? O_RDONLY : O_RDWR;
}

static int format_file(struct cw_region *r, int fd, size_t limit)
{
	int err = cw_os_probe_locks(fd);

	if (err < 0)
		return err;
	r->proofs = cw_probe_scratch(fd);
	if (!(r->proofs & CW_RESERVES))
		cw_os_commit_by_writing();
	return cw_region_format(fd, "", limit);
}

/* Formatted aside and renamed into place, so that nobody sees half a region. */
static int create_file(struct cw_region *r, size_t limit)
{
	const char *path = r->name;
	char draft[PATH_MAX + 64];
	int fd, err;

	snprintf(draft, sizeof(draft), "%.*s/.cowshm-%d-%" PRIx64, (int)(strrchr(path, '/') - path),
		 path, gettid(), cw_os_now_ns());
	fd = cw_os_open(AT_FDCWD, draft, O_RDWR | O_CREAT | O_EXCL);
	if (fd < 0)
		return fd;
	err = cw_access_grant(&r->access, fd);
	if (!err)
		err = format_file(r, fd, limit);
	if (!err && !renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE))
		return fd;
	if (!err && errno != EINVAL && errno != ENOSYS)
		err = cw_fail_errno("create");
	/* It is opened anew, because under FUSE each link has pages and locks of its own. */
	close(fd);
	if (!err && link(draft, path))
		err = cw_fail_errno("create it by a hard link, for want of RENAME_NOREPLACE");
	unlink(draft);
	return err ? err : cw_os_open(AT_FDCWD, path, O_RDWR);
}

static int open_file(struct cw_region *r, size_t limit, unsigned flags)
{
	int fd = cw_access_choose(&r->access);

	if (!fd)
		fd = flags & COW_EXCL ? -ENOENT : cw_os_open(AT_FDCWD, r->name, access_mode(r));
	if (fd == -EACCES)
		return cw_access_denied(r->name, !r->inspecting);
	if (fd != -ENOENT || flags & COW_EXISTING)
		return fd;
	fd = create_file(r, limit);
	if (fd == -EEXIST && !(flags & COW_EXCL))
		return cw_os_open(AT_FDCWD, r->name, access_mode(r));
	return fd;
}

/* Name the region as other processes, in other folders, can find it. */
static void take_own_name(struct cw_region *r)
{
	if (r->identity.name[0])
		memcpy(r->name, r->identity.name, sizeof(r->identity.name));
	else
		cw_os_path_of(r->fd, r->name, sizeof(r->name));
}

/* @fd may be the error of opening it. */
static int map_or_close(struct cw_region *r, int fd)
{
	int err;

	r->fd = fd;
	err = fd < 0 ? fd : cw_access_trust(&r->access, fd);
	if (!err)
		err = cw_region_map(r);
	if (err) {
		err = cw_region_failed(r, err);
		cw_region_close(r);
	}
	return err;
}

static int begin_opening(struct cw_region *r, unsigned *flags)
{
	r->user = geteuid();
	r->inspecting = *flags & COW_INSPECT;
	if (r->inspecting)
		*flags |= COW_EXISTING;
	if (*flags & ~(COW_EXISTING | COW_EXCL | COW_INSPECT) ||
	    (*flags & COW_EXISTING && *flags & COW_EXCL))
		return cw_fail(EINVAL, "open a region: unknown or contradictory flags %#x", *flags);
	return 0;
}

int cw_region_open(struct cw_region *r, const char *name, size_t limit, unsigned flags)
{
	char fresh[64];
	int err = begin_opening(r, &flags);

	if (err)
		return err;
	if (!name) {
		name = secure_getenv("COWSHM_REGION");
		if (!name || !*name) {
			snprintf(fresh, sizeof(fresh), "job-%d-%" PRIx64, gettid(), cw_os_now_ns());
			name = fresh;
		}
	}
	if (strlen(name) >= sizeof(r->name))
		return cw_fail(ENAMETOOLONG, "open a region: its path is over %d bytes", PATH_MAX);
	memcpy(r->name, name, strlen(name) + 1);
	if (!strchr(name, '/') && r->access.grouped)
		return cw_fail(EINVAL, "region '%s': only a path can be shared with a group", name);
	if (!strchr(name, '/'))
		return map_or_close(r, cw_rendezvous_open(r, limit, flags));
	err = map_or_close(r, open_file(r, limit, flags));
	if (!err && name[0] != '/')
		take_own_name(r);
	return err;
}

int cw_region_open_fd(struct cw_region *r, int fd, unsigned flags)
{
	int err = begin_opening(r, &flags);

	snprintf(r->name, sizeof(r->name), "descriptor %d", fd);
	if (!err && flags & COW_EXCL)
		err = cw_fail(EEXIST, "region '%s': it exists", r->name);
	if (!err && !(err = cw_access_choose(&r->access)))
		err = map_or_close(r, cw_os_dup(fd));
	if (err)
		return err;
	take_own_name(r);
	if (r->identity.name[0] && !r->inspecting)
		err = cw_rendezvous_adopt(r);
	/* Where there can be no plain names, the descriptor is all that is needed. */
	if (err != -EBUSY && err != -EAGAIN)
		return 0;
	err = cw_region_failed(r, err);
	cw_region_close(r);
	return err;
}

static bool is_region(const struct cw_region *r, int fd)
{
	uint8_t id[sizeof(r->identity.id)];
	struct stat status;

	if (fstat(fd, &status))
		return false;
	if (status.st_dev == r->device && status.st_ino == r->inode)
		return true;
	/* Copying a file up, under an inspector, can change its numbers. */
	return r->inspecting && r->stacked && S_ISREG(status.st_mode) &&
	       pread(fd, id, sizeof(id), offsetof(struct cw_identity, id)) == sizeof(id) &&
	       !memcmp(id, r->identity.id, sizeof(id));
}

void cw_region_close(struct cw_region *r)
{
	/* The name goes first: while it is locked, somebody must have the descriptor. */
	cw_rendezvous_leave(r);
	cw_os_socket_close(&r->sender);
	if (r->fd >= 0 && (!r->window || is_region(r, r->fd)))
		close(r->fd);
	if (r->window)
		cw_os_unmap(r->window, r->layout.size);
}

static int if_region(const struct cw_region *r, int fd)
{
	if (fd < 0 || is_region(r, fd))
		return fd;
	close(fd);
	return -ENOENT;
}

static int find_again(struct cw_region *r)
{
	int fd = -ENOENT;

	if (strchr(r->name, '/')) {
		fd = cw_os_open(AT_FDCWD, r->name, access_mode(r));
	} else if (cw_os_now_ns() >= cw_load(&r->search_after_ns)) {
		fd = cw_rendezvous_reach(r->name, r->inode, 0, access_mode(r));
		if (fd == -ENOENT)
			cw_store(&r->search_after_ns, cw_os_now_ns() + SEARCH_PAUSE_NS);
	}
	fd = if_region(r, fd);
	if (fd < 0 && r->self.anchor.page)
		fd = if_region(r, cw_os_reopen_mapped(r->self.anchor.page, O_RDWR));
	return fd;
}

int cw_region_fd(struct cw_region *r)
{
	int lost = cw_load(&r->fd), fd;

	if (is_region(r, lost))
		return lost;
	fd = find_again(r);
	if (fd < 0)
		return cw_fail(EBADF,
			       "the program closed its descriptor, and it cannot be found again");
	if (cw_cas(&r->fd, &lost, fd) || lost == fd)
		return fd;
	/* Another thread found it first. */
	close(fd);
	return lost;
}

/* When an overlay copies a file up, reads turn to the copy, and mappings stay with the original. */
int cw_region_follow(struct cw_region *r)
{
	int fd = cw_region_fd(r), copy, err;

	if (fd < 0 || !r->stacked || !cw_probe_coherence(r, fd, r->window))
		return fd;
	copy = cw_os_reopen(fd, O_RDONLY);
	if (copy < 0)
		return copy;
	err = cw_os_map_at(r->window, copy, 0, r->layout.size, CW_MAP_READ_ONLY);
	close(copy);
	if (err)
		return err;
	cw_os_advise(r->window, r->layout.size, CW_ADVISE_NO_DUMP);
	cw_route_find(r, fd);
	err = cw_probe_coherence(r, fd, r->window);
	return err ? err : fd;
}

int cow_region_remove(const char *name)
{
	struct cw_identity identity;
	int fd, err;

	if (!name)
		return cw_fail(EINVAL, "remove a region: no name");
	if (!strchr(name, '/')) {
		err = cw_rendezvous_remove(name);
	} else if ((fd = cw_os_open(AT_FDCWD, name, O_RDONLY)) < 0) {
		err = fd;
	} else {
		/* A damaged or newer region is still a region, and can be removed. */
		err = cw_region_identify(fd, &identity);
		close(fd);
		if (err != -EMEDIUMTYPE)
			err = unlink(name) ? cw_fail_errno("remove") : 0;
	}
	if (err)
		cw_set_error("region '%s': %s", name, cow_last_error());
	return err;
}
