/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * How a plain name leads to a memfd. A file of that name, in a folder of the user's own, says which
 * inode it is; the memfd is then opened through /proc, from any member.
 *
 * Members share a lock on the file's LIVE byte. With that unlocked the file is stale and counts as
 * missing. The GUARD byte is a mutex for deciding so, and for creating and unlinking.
 */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "os/memory.h"
#include "region/region.h"

enum {
	GUARD,
	LIVE
};

/* Members come and go during a search, so one that finds nobody is tried again for a second. */
#define REACH_TRIES 50
#define REACH_PAUSE_US 20000

struct record {
	uint64_t inode;
	int64_t pid; /* where to look first */
};

/* One fixed place: $XDG_RUNTIME_DIR differs between a login and a service of the same user. */
static int open_folder(void)
{
	const char *parent = secure_getenv("COWSHM_DIR");
	char path[PATH_MAX];
	struct stat status;
	int folder;

	snprintf(path, sizeof(path), "%s/cowshm-%u", parent && *parent ? parent : "/dev/shm",
		 geteuid());
	if (mkdir(path, 0700) && errno != EEXIST)
		return cw_fail_errno("create %s (COWSHM_DIR names another place)", path);
	folder = cw_os_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
	if (folder < 0)
		return folder;
	if (!fstat(folder, &status) && status.st_uid == geteuid() && !(status.st_mode & 077))
		return folder;
	close(folder);
	return cw_fail(EACCES, "%s is not private to this user", path);
}

static int check_name(const char *name)
{
	if (!*name || !strcmp(name, ".") || !strcmp(name, ".."))
		return cw_fail(EINVAL, "not a valid name");
	if (strlen(name) > CW_PLAIN_NAME_MAX)
		return cw_fail(ENAMETOOLONG, "a plain name has at most %d bytes",
			       CW_PLAIN_NAME_MAX);
	return 0;
}

struct entry {
	int folder, fd;
	const char *name;
	bool live;
};

/* Open the name's file, with its guard locked. */
static int entry_open(struct entry *entry, const char *name, bool create)
{
	int err = check_name(name);

	entry->name = name;
	entry->folder = err ? err : open_folder();
	if (entry->folder < 0)
		return entry->folder;
	while (!err) {
		struct stat status;

		entry->fd = cw_os_open(entry->folder, name,
				       O_RDWR | O_NOFOLLOW | (create ? O_CREAT : 0));
		if (entry->fd < 0) {
			err = entry->fd == -ENOENT ? cw_fail(ENOENT, "no such region") : entry->fd;
			break;
		}
		err = cw_os_lock_byte(entry->fd, GUARD, F_WRLCK);
		/* Whoever had the guard before may have unlinked the file. */
		if (!err && !fstat(entry->fd, &status) && status.st_nlink) {
			entry->live = cw_os_byte_locked(entry->fd, LIVE);
			return 0;
		}
		cw_os_lock_byte(entry->fd, GUARD, F_UNLCK);
		close(entry->fd);
	}
	close(entry->folder);
	return err;
}

static void entry_close(struct entry *entry)
{
	if (!entry->live)
		unlinkat(entry->folder, entry->name, 0);
	/* Closing is not enough: an anchor, or a child forked meanwhile, keeps the description. */
	cw_os_lock_byte(entry->fd, GUARD, F_UNLCK);
	close(entry->fd);
	close(entry->folder);
}

static struct record entry_read(const struct entry *entry)
{
	struct record record;

	if (pread(entry->fd, &record, sizeof(record), 0) != sizeof(record))
		return (struct record){ 0 };
	return record;
}

/* Keep the name alive as that of @memfd. Forked children share the lock, through the anchor. */
static int entry_join(struct entry *entry, struct cw_region *r, int memfd)
{
	struct record record = { .pid = getpid() };
	struct stat status;
	int err;

	if (fstat(memfd, &status))
		return cw_fail_errno("stat");
	record.inode = status.st_ino;
	if (pwrite(entry->fd, &record, sizeof(record), 0) != sizeof(record))
		return cw_fail_errno("write its rendezvous file");
	err = cw_os_lock_byte(entry->fd, LIVE, F_RDLCK);
	if (!err)
		err = cw_os_anchor(entry->fd, &r->rendezvous);
	entry->live |= !err;
	return err;
}

static void memfd_name(char *out, size_t size, const char *name)
{
	snprintf(out, size, "cowshm:%.*s", CW_PLAIN_NAME_MAX, name);
}

int cw_rendezvous_reach(const char *name, uint64_t inode, int hint_pid, int flags)
{
	char label[CW_PLAIN_NAME_MAX + 16];

	memfd_name(label, sizeof(label), name);
	return cw_os_find_memfd(label, inode, hint_pid, flags);
}

static int create_memfd(const char *name, size_t limit)
{
	char label[CW_PLAIN_NAME_MAX + 16];
	int fd, err;

	memfd_name(label, sizeof(label), name);
	fd = cw_os_memfd(label);
	if (fd < 0)
		return fd;
	err = cw_region_format(fd, name, limit);
	if (err)
		close(fd);
	return err ? err : fd;
}

static int find_or_create(const struct entry *entry, size_t limit, unsigned flags)
{
	struct record record = entry_read(entry);
	int fd;

	if (!entry->live && flags & COW_EXISTING)
		return cw_fail(ENOENT, "no such region");
	if (!entry->live)
		return create_memfd(entry->name, limit);
	if (flags & COW_EXCL)
		return cw_fail(EEXIST, "it exists");
	fd = cw_rendezvous_reach(entry->name, record.inode, record.pid,
				 flags & COW_INSPECT ? O_RDONLY : O_RDWR);
	if (fd != -ENOENT)
		return fd;
	return cw_fail(EHOSTUNREACH,
		       "it has members, but none can be reached through /proc (another "
		       "pid namespace, or not dumpable): use a file region");
}

/* Unlink the files of regions whose last member was killed. opendir() would allocate. */
static void sweep_stale(void)
{
	_Alignas(struct dirent64) char entries[4096];
	int folder = open_folder();
	ssize_t size;

	if (folder < 0)
		return;
	while ((size = getdents64(folder, entries, sizeof(entries))) > 0) {
		for (ssize_t at = 0; at < size;
		     at += ((struct dirent64 *)(entries + at))->d_reclen) {
			const char *name = ((struct dirent64 *)(entries + at))->d_name;
			int fd = openat(folder, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
			struct entry entry;
			bool stale;

			if (fd < 0)
				continue;
			stale = !cw_os_byte_locked(fd, LIVE) && !cw_os_byte_locked(fd, GUARD);
			close(fd);
			if (stale && !entry_open(&entry, name, false))
				entry_close(&entry);
		}
	}
	close(folder);
}

int cw_rendezvous_open(struct cw_region *r, size_t limit, unsigned flags)
{
	for (int tries = 1;; tries++) {
		struct entry entry;
		int fd, err = entry_open(&entry, r->name, !(flags & COW_EXISTING));
		bool created;

		if (err)
			return err;
		created = !entry.live;
		fd = find_or_create(&entry, limit, flags);
		if (fd >= 0 && !r->inspecting && (err = entry_join(&entry, r, fd))) {
			close(fd);
			fd = err;
		}
		entry_close(&entry);
		if (fd >= 0 && created)
			sweep_stale();
		if (fd != -EHOSTUNREACH || tries == REACH_TRIES)
			return fd;
		usleep(REACH_PAUSE_US);
	}
}

void cw_rendezvous_adopt(struct cw_region *r)
{
	struct entry entry;

	if (entry_open(&entry, r->name, true))
		return;
	if (!entry.live || entry_read(&entry).inode == r->inode)
		entry_join(&entry, r, r->fd);
	entry_close(&entry);
}

void cw_rendezvous_leave(struct cw_region *r)
{
	char *anchor = cw_swap(&r->rendezvous, NULL);
	struct entry entry;

	if (!anchor)
		return;
	cw_os_unmap(anchor, CW_PAGE);
	if (!entry_open(&entry, r->name, false))
		entry_close(&entry);
}

int cw_rendezvous_remove(const char *name)
{
	struct entry entry;
	int err = entry_open(&entry, name, false);

	if (err)
		return err;
	err = entry.live ? 0 : cw_fail(ENOENT, "no such region");
	entry.live = false;
	entry_close(&entry);
	return err;
}

int cow_region_list(int (*each)(const char *name, void *arg), void *arg)
{
	struct dirent **names;
	int folder, count, err = 0;

	if (!each)
		return cw_fail(EINVAL, "list regions: no callback");
	folder = open_folder();
	if (folder < 0)
		return folder;
	count = scandirat(folder, ".", &names, NULL, alphasort);
	if (count < 0)
		err = cw_fail_errno("list regions");
	close(folder);
	for (int i = 0; i < count; i++) {
		struct entry entry;

		if (!err && !entry_open(&entry, names[i]->d_name, false)) {
			entry_close(&entry);
			if (entry.live)
				err = each(entry.name, arg);
		}
		free(names[i]);
	}
	if (count >= 0)
		free(names);
	return err;
}
