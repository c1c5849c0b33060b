/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "os/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/error.h"
#include "os/limits.h"
#include "os/memory.h"
#include "os/testing.h"

static int open_failed(const char *what)
{
	if (errno == EMFILE)
		return cw_fail(EMFILE, "open %s: over RLIMIT_NOFILE (%" PRIu64 " descriptors)",
			       what, cw_os_rlimit(RLIMIT_NOFILE));
	return cw_fail_errno("open %s", what);
}

int cw_os_dup(int fd)
{
	int copy = cw_fault(EMFILE) ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	return copy < 0 ? open_failed("a copy of the descriptor") : copy;
}

int cw_os_renumber(int fd)
{
	/* Past those that scripts name, yet within the 64 that a process starts with room for. */
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 56);

	if (copy < 0)
		copy = cw_os_dup(fd);
	if (copy >= 0)
		close(fd);
	return copy;
}

static int above_stdio(int fd, const char *what)
{
	int copy;

	if (fd < 0)
		return open_failed(what);
	if (fd > STDERR_FILENO)
		return fd;
	copy = cw_os_dup(fd);
	close(fd);
	return copy;
}

int cw_os_open(int folder, const char *path, int flags)
{
	flags |= O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
	return above_stdio(cw_fault(EMFILE) ? -1 : openat(folder, path, flags, 0600), path);
}

int cw_os_memfd(const char *name)
{
	int fd = above_stdio(cw_fault(EMFILE) ? -1 : memfd_create(name, MFD_CLOEXEC), name);

	if (fd >= 0)
		fchmod(fd, 0600);
	return fd;
}

int cw_os_reopen(int fd, int flags)
{
	char path[48];

	/* Not /proc/self, whose descriptors are gone once the main thread has exited. */
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	return cw_os_open(AT_FDCWD, path, flags);
}

int cw_os_lock_byte(int fd, uint64_t byte, short type)
{
	struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1 };

	if (TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLKW, &lock)))
		return cw_fail_errno("lock the file");
	return 0;
}

bool cw_os_byte_locked(int fd, uint64_t byte)
{
	struct flock lock = {
		.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1
	};

	return fcntl(fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK;
}

int cw_os_anchor(int fd, char **page)
{
	return cw_os_map(fd, 0, CW_PAGE, CW_MAP_READ_ONLY, page);
}

struct wanted {
	char link[NAME_MAX + 32];
	uint64_t inode;
	int flags;
};

/* The first result other than -ENOENT of @try on an entry. opendir() would allocate. */
static int first_in(int parent, const char *path, const struct wanted *wanted,
		    int (*try)(int folder, const char *entry, const struct wanted *wanted))
{
	_Alignas(struct dirent64) char entries[4096];
	int folder = cw_os_open(parent, path, O_RDONLY | O_DIRECTORY), found = -ENOENT;
	ssize_t size;

	if (folder < 0)
		return folder == -EMFILE ? folder : -ENOENT;
	while (found == -ENOENT && (size = getdents64(folder, entries, sizeof(entries))) > 0) {
		for (ssize_t at = 0; at < size && found == -ENOENT;) {
			const struct dirent64 *entry = (void *)(entries + at);

			if (entry->d_name[0] >= '0' && entry->d_name[0] <= '9')
				found = try(folder, entry->d_name, wanted);
			at += entry->d_reclen;
		}
	}
	close(folder);
	return found;
}

static int try_descriptor(int folder, const char *entry, const struct wanted *wanted)
{
	char link[sizeof(wanted->link)] = "";
	struct stat status;
	int fd;

	if (readlinkat(folder, entry, link, sizeof(link) - 1) < 0 ||
	    strcmp(link, wanted->link) != 0)
		return -ENOENT;
	fd = cw_os_open(folder, entry, wanted->flags);
	if (fd < 0)
		return fd == -EMFILE ? fd : -ENOENT;
	if (!fstat(fd, &status) && status.st_ino == wanted->inode)
		return fd;
	close(fd);
	return -ENOENT;
}

static int try_process(int folder, const char *entry, const struct wanted *wanted)
{
	char path[NAME_MAX + 8];

	snprintf(path, sizeof(path), "%s/fd", entry);
	return first_in(folder, path, wanted, try_descriptor);
}

int cw_os_find_memfd(const char *name, uint64_t inode, int hint_pid, int flags)
{
	struct wanted wanted = { .inode = inode, .flags = flags };
	char hint[32];
	int fd;

	snprintf(wanted.link, sizeof(wanted.link), "/memfd:%s (deleted)", name);
	snprintf(hint, sizeof(hint), "/proc/%d", hint_pid);
	fd = try_process(AT_FDCWD, hint, &wanted);
	return fd == -ENOENT ? first_in(AT_FDCWD, "/proc", &wanted, try_process) : fd;
}
