/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The files behind plain names, changed so that no process, wherever it is stopped or killed, holds
 * up another. tests/model/rendezvous.pml has the protocol.
 *
 * Members share a lock on a file's LIVE byte. With that unlocked the file is stale. A creator makes
 * an empty one, which anybody may remove until it is locked, and then does as joiners do.
 *
 * Removal is the hard part: unlink() takes whatever has the name by then, so it would need a mutex.
 * A remover instead makes a folder, its permit, and changes the name only by renaming from and into
 * that. Other removers, and joiners, first delete every permit for the name, which makes those
 * renames fail, and only then check what they rely on.
 *
 * libcowshm 0.1 changes a stale file in place, under a write lock on its GUARD byte, if the file
 * still has a link. So GUARD is read-locked here, and a file loses its name and its link in one
 * step: a symbolic link, the tombstone, is renamed over it.
 */
#include "region/folder.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "os/memory.h"
#include "os/pagemap.h"
#include "region/internal.h"

enum {
	GUARD,
	LIVE,
	JOINED, /* shared by those who hold LIVE and have made sure that it counts */
};

/* Permits start with their name's hash, in more digits than a name may have. */
#define ASIDE_DIGITS (CW_PLAIN_NAME_MAX + 1)
#define ASIDE_SIZE (NAME_MAX + 1)
#define ASKING_TRIES 5
#define ASKING_PAUSE_US 2000

/* One fixed place: $XDG_RUNTIME_DIR differs between a login and a service of the same user. */
int cw_folder_open(const char *path)
{
	const char *parent = secure_getenv("COWSHM_DIR");
	char own[PATH_MAX];
	struct stat status, named;
	int folder;

	if (!path) {
		snprintf(own, sizeof(own), "%s/cowshm-%u", parent && *parent ? parent : "/dev/shm",
			 geteuid());
		path = own;
		if (mkdir(path, 0700) && errno != EEXIST)
			return cw_fail_errno("create %s (COWSHM_DIR names another place)", path);
	}
	folder = cw_os_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
	if (folder < 0)
		return folder;
	/* gVisor follows a link despite O_NOFOLLOW, and a sweep would empty the folder behind it.
	 */
	if (!fstat(folder, &status) && status.st_uid == geteuid() && !(status.st_mode & 077) &&
	    !lstat(path, &named) && named.st_dev == status.st_dev && named.st_ino == status.st_ino)
		return folder;
	close(folder);
	return cw_fail(EACCES, "%s is not private to this user", path);
}

static void name_aside(const char *name, char *aside)
{
	snprintf(aside, ASIDE_SIZE, "%0*x-%d-%" PRIx64, ASIDE_DIGITS, cw_hash(name, strlen(name)),
		 gettid(), cw_os_now_ns());
}

static int overtaken(void)
{
	return cw_fail(EAGAIN, "other processes keep changing its name");
}

static int change_failed(void)
{
	if (errno == ENOENT || errno == EEXIST)
		return overtaken();
	return cw_fail_errno("change its rendezvous file (COWSHM_DIR names another place)");
}

/* Its owner can put something in it only twice. */
static int revoke_permit(int folder, const char *permit)
{
	char inside[ASIDE_SIZE + 2];

	snprintf(inside, sizeof(inside), "%s/x", permit);
	for (int tries = 0; tries < 4; tries++) {
		if (!unlinkat(folder, permit, AT_REMOVEDIR) || errno == ENOENT || errno == ENOTDIR)
			return 0;
		unlinkat(folder, inside, 0);
	}
	return change_failed();
}

static int revoke_rival(int folder, const char *file, const void *own)
{
	bool rival = !strncmp(file, own, ASIDE_DIGITS) && strcmp(file, own) != 0;
	int err = rival ? revoke_permit(folder, file) : 0;

	return err ? err : -ENOENT;
}

/* After this the name leads to the entry, and only a permit that is @own or newer can change it. */
static int make_sure(const struct cw_entry *entry, const char *own)
{
	int err = cw_os_first_in(entry->folder, revoke_rival, own);
	struct stat named, opened;

	if (err != -ENOENT)
		return err;
	if (fstatat(entry->folder, entry->name, &named, AT_SYMLINK_NOFOLLOW))
		return change_failed();
	if (entry->fd < 0)
		return S_ISLNK(named.st_mode) ? 0 : overtaken();
	return !fstat(entry->fd, &opened) && opened.st_ino == named.st_ino ? 0 : overtaken();
}

static struct cw_record read_record(int fd)
{
	struct cw_record record = { 0 };

	return pread(fd, &record, sizeof(record), 0) > 0 ? record : (struct cw_record){ 0 };
}

static uint64_t route_of(int fd, uint64_t inode)
{
	struct stat status;

	return fstat(fd, &status) ? 0 : status.st_dev + inode;
}

/* Members whose locks do not show here: beyond an overlay, or of libcowshm 0.1 on one. */
static int live_elsewhere(const struct cw_entry *entry, const struct cw_record *record)
{
	char *page;
	int fd, live = cw_os_map(entry->fd, 0, CW_PAGE, CW_MAP_READ_ONLY, &page);

	if (live)
		return live;
	/* Others who ask map the page too, for a moment. */
	for (int tries = 1; (live = cw_os_mapped_twice(page) > 0) && tries < ASKING_TRIES;
	     tries++) {
		cw_os_unkeep(page);
		usleep(cw_os_now_ns() % ASKING_PAUSE_US);
	}
	cw_os_unmap(page, CW_PAGE);
	if (live)
		return live;
	fd = cw_rendezvous_reach(entry->name, record->inode, record->pid, O_RDONLY);
	if (fd < 0)
		return fd == -ENOENT ? 0 : fd;
	/* Its creator may not be a member yet. */
	live = cw_os_locked(fd, 1, CW_NUMBER_MAX) || cw_os_probe_locks(entry->fd) > 0;
	close(fd);
	return live;
}

static int is_live(const struct cw_entry *entry, struct cw_record *record)
{
	int live = cw_os_locked(entry->fd, LIVE, 1);

	*record = read_record(entry->fd);
	if (live || !record->inode || record->route == route_of(entry->fd, record->inode))
		return live;
	return live_elsewhere(entry, record);
}

int cw_entry_open(struct cw_entry *entry, int folder, const char *name)
{
	int live;

	*entry = (struct cw_entry){ .folder = folder, .name = name };
	entry->fd = cw_os_open(folder, name, O_RDWR | O_NOFOLLOW);
	if (entry->fd < 0)
		return entry->fd == -ENOENT || entry->fd == -ELOOP ? 0 : entry->fd;
	live = is_live(entry, &entry->record);
	if (live < 0)
		close(entry->fd);
	entry->live = live > 0;
	return MIN(live, 0);
}

void cw_entry_close(const struct cw_entry *entry)
{
	if (entry->fd >= 0)
		close(entry->fd);
}

static int hold_live(int fd, struct cw_anchor *anchor)
{
	int stacked = cw_os_probe_locks(fd), err = MIN(stacked, 0);

	if (!err)
		err = cw_os_lock_byte(fd, LIVE, F_RDLCK);
	if (!err)
		err = cw_os_anchor(fd, stacked, anchor);
	if (!err)
		cw_rendezvous_witness(anchor);
	return err;
}

static int write_record(int fd, const struct cw_record *record, ssize_t size)
{
	if (pwrite(fd, record, size, 0) != size)
		return cw_fail_errno("write its rendezvous file");
	return 0;
}

/* @inode is the entry's own, or for an empty file the one to record. */
static int join_locked(const struct cw_entry *entry, uint64_t inode, bool guarded,
		       struct cw_anchor *anchor)
{
	struct cw_record record = read_record(entry->fd);
	uint64_t route = route_of(entry->fd, inode);
	bool usual = record.route == route;
	char aside[ASIDE_SIZE];
	int err;

	if (record.inode != entry->record.inode)
		return overtaken();
	/* A route is written once, and after that only cleared. */
	record = (struct cw_record){ inode, getpid(), record.inode ? 0 : route };
	err = entry->live ? 0 : write_record(entry->fd, &record, sizeof(record));
	if (!err)
		err = hold_live(entry->fd, anchor);
	/* While LIVE has been held without a break, nobody can have found the file stale. */
	if (!err && !guarded && cw_os_locked(entry->fd, JOINED, 1) <= 0)
		err = overtaken();
	if (!err && entry->live)
		err = write_record(entry->fd, &record,
				   usual ? offsetof(struct cw_record, route) : sizeof(record));
	name_aside(entry->name, aside);
	if (!err && guarded)
		err = make_sure(entry, aside);
	return err ? err : cw_os_lock_byte(entry->fd, JOINED, F_RDLCK);
}

static int join(const struct cw_entry *entry, uint64_t inode, struct cw_anchor *anchor)
{
	bool guarded = !entry->live || cw_os_locked(entry->fd, JOINED, 1) <= 0;
	int err = guarded ? cw_os_lock_byte(entry->fd, GUARD, F_RDLCK) : 0;

	if (err)
		return err;
	err = join_locked(entry, inode, guarded, anchor);
	if (guarded)
		cw_os_lock_byte(entry->fd, GUARD, F_UNLCK);
	if (err) {
		cw_os_lock_byte(entry->fd, LIVE, F_UNLCK);
		cw_os_anchor_drop(anchor);
	}
	return err;
}

int cw_entry_join(const struct cw_entry *entry, struct cw_anchor *anchor)
{
	return join(entry, entry->record.inode, anchor);
}

int cw_entry_place(const struct cw_entry *entry, uint64_t inode, struct cw_anchor *anchor)
{
	struct cw_entry fresh = { .folder = entry->folder, .name = entry->name };
	int err;

	fresh.fd = cw_os_open(entry->folder, entry->name, O_RDWR | O_CREAT | O_EXCL);
	if (fresh.fd < 0)
		return fresh.fd == -EEXIST ? overtaken() : fresh.fd;
	err = join(&fresh, inode, anchor);
	close(fresh.fd);
	return err;
}

int cw_entry_distrust(const struct cw_entry *entry)
{
	struct cw_record record = { .inode = entry->record.inode, .pid = getpid() };

	return write_record(entry->fd, &record, sizeof(record));
}

static int remove_by_permit(const struct cw_entry *entry, const char *permit)
{
	const int folder = entry->folder;
	char inside[ASIDE_SIZE + 2];
	struct cw_record record;
	int err = make_sure(entry, permit);

	if (!err && entry->fd >= 0 && !entry->live && (err = is_live(entry, &record)) > 0)
		err = overtaken();
	if (err)
		return err;
	snprintf(inside, sizeof(inside), "%s/x", permit);
	if (entry->fd >= 0 &&
	    (symlinkat("-", folder, inside) || renameat(folder, inside, folder, entry->name)))
		return change_failed();
	/* A region that was to lose its name has lost it, whoever clears the tombstone away. */
	if (renameat(folder, entry->name, folder, inside) && !entry->live)
		return change_failed();
	return 0;
}

int cw_entry_remove(const struct cw_entry *entry)
{
	char permit[ASIDE_SIZE];
	int err = entry->fd < 0 ? 0 : cw_os_lock_byte(entry->fd, GUARD, F_RDLCK);

	if (err || entry->fd == -ENOENT)
		return err;
	name_aside(entry->name, permit);
	if (mkdirat(entry->folder, permit, 0700)) {
		err = change_failed();
	} else {
		/* Whatever the umask. */
		fchmodat(entry->folder, permit, 0700, 0);
		err = remove_by_permit(entry, permit);
		revoke_permit(entry->folder, permit);
	}
	/* Closing is not enough: a child that is being spawned keeps the description. */
	if (entry->fd >= 0)
		cw_os_lock_byte(entry->fd, GUARD, F_UNLCK);
	return err;
}

struct sweep {
	void (*tidy)(int folder, const char *name);
};

/* If the owner of a permit is still at work, it starts again. */
static int sweep_one(int folder, const char *file, const void *sweep)
{
	if (strlen(file) > CW_PLAIN_NAME_MAX)
		revoke_permit(folder, file);
	else
		((const struct sweep *)sweep)->tidy(folder, file);
	return -ENOENT;
}

void cw_folder_sweep(int folder, void (*tidy)(int folder, const char *name))
{
	int own = cw_os_open(folder, ".", O_RDONLY | O_DIRECTORY);

	/* Tidying reads the folder too. */
	if (own >= 0) {
		cw_os_first_in(own, sweep_one, &(struct sweep){ tidy });
		close(own);
	}
}
