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
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/error.h"
#include "os/limits.h"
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

	/*
	 * Only those get at it who have a descriptor, or may trace a process that has. One that has
	 * changed its user since must still be able to open it anew, for a forked child's lock.
	 */
	if (fd >= 0)
		fchmod(fd, 0666);
	return fd;
}

int cw_os_datagram_socket(void)
{
	const int type = SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK;

	return above_stdio(cw_fault(EMFILE) ? -1 : socket(AF_UNIX, type, 0), "a socket");
}

int cw_os_reopen(int fd, int flags)
{
	char path[48];

	/* Not /proc/self, whose descriptors are gone once the main thread has exited. */
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	return cw_os_open(AT_FDCWD, path, flags);
}

int cw_os_reopen_mapped(const char *page, int flags)
{
	char path[80];

	snprintf(path, sizeof(path), "/proc/self/map_files/%" PRIxPTR "-%" PRIxPTR, (uintptr_t)page,
		 (uintptr_t)page + CW_PAGE);
	return cw_os_open(AT_FDCWD, path, flags);
}

bool cw_os_path_of(int fd, char *path, size_t size)
{
	char link[48];
	ssize_t length;

	snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", fd);
	length = readlink(link, path, size - 1);
	if (length > 0)
		path[length] = '\0';
	return length > 0;
}

int cw_os_first_in(int folder, int (*try)(int folder, const char *entry, const void *arg),
		   const void *arg)
{
	_Alignas(struct dirent64) char entries[4096];
	int found = -ENOENT;
	ssize_t size = lseek(folder, 0, SEEK_SET);

	while (found == -ENOENT && size >= 0 &&
	       (size = getdents64(folder, entries, sizeof(entries))) > 0) {
		for (ssize_t at = 0; at < size && found == -ENOENT;) {
			const struct dirent64 *entry = (void *)(entries + at);

			if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
				found = try(folder, entry->d_name, arg);
			at += entry->d_reclen;
		}
	}
	return size < 0 ? cw_fail_errno("read a folder") : found;
}

/* A descriptor of any process, by what its link in /proc says. */
struct wanted {
	const char *link;
	/* Gives the result of the search, or -ENOENT. */
	int (*take)(int folder, const char *entry, const struct wanted *wanted);
	uint64_t inode;
	int flags, pid;
};

/* Most of /proc is not this user's to read, and processes go. */
static int search(int parent, const char *path, const struct wanted *wanted,
		  int (*try)(int folder, const char *entry, const void *wanted))
{
	int found = cw_os_open(parent, path, O_RDONLY | O_DIRECTORY), folder = found;

	if (folder >= 0) {
		found = cw_os_first_in(folder, try, wanted);
		close(folder);
	}
	return found >= 0 || found == -EMFILE ? found : -ENOENT;
}

static int try_descriptor(int folder, const char *entry, const void *arg)
{
	const struct wanted *wanted = arg;
	char link[PATH_MAX];
	ssize_t length = readlinkat(folder, entry, link, sizeof(link));

	if (length != (ssize_t)strlen(wanted->link) || memcmp(link, wanted->link, length) != 0)
		return -ENOENT;
	return wanted->take(folder, entry, wanted);
}

static int try_process(int folder, const char *entry, const void *arg)
{
	struct wanted wanted = *(const struct wanted *)arg;
	char path[32];

	wanted.pid = (int)strtol(entry, NULL, 10);
	(void)folder;
	snprintf(path, sizeof(path), "/proc/%d/fd", wanted.pid);
	return wanted.pid > 0 ? search(AT_FDCWD, path, &wanted, try_descriptor) : -ENOENT;
}

static int take_memfd(int folder, const char *entry, const struct wanted *wanted)
{
	int fd = cw_os_open(folder, entry, wanted->flags);
	struct stat status;

	if (fd < 0)
		return fd == -EMFILE ? fd : -ENOENT;
	if (!fstat(fd, &status) && status.st_ino == wanted->inode)
		return fd;
	close(fd);
	return -ENOENT;
}

int cw_os_find_memfd(const char *name, uint64_t inode, int hint_pid, int flags)
{
	char link[NAME_MAX + 32], hint[16];
	struct wanted wanted = { .link = link, .take = take_memfd, .inode = inode, .flags = flags };
	int fd;

	snprintf(link, sizeof(link), "/memfd:%s (deleted)", name);
	snprintf(hint, sizeof(hint), "%d", hint_pid);
	fd = try_process(AT_FDCWD, hint, &wanted);
	return fd == -ENOENT ? search(AT_FDCWD, "/proc", &wanted, try_process) : fd;
}

static int take_locker(int folder, const char *entry, const struct wanted *wanted)
{
	char path[NAME_MAX + 32], text[512];

	(void)folder;
	snprintf(path, sizeof(path), "/proc/%d/fdinfo/%s", wanted->pid, entry);
	return cw_os_read_text(path, text, sizeof(text)) && strstr(text, "WRITE") ? wanted->pid :
										    -ENOENT;
}

int cw_os_find_locker(int fd)
{
	char link[PATH_MAX];
	struct wanted wanted = { .link = link, .take = take_locker };
	int pid = cw_os_path_of(fd, link, sizeof(link)) ?
			  search(AT_FDCWD, "/proc", &wanted, try_process) :
			  0;

	return MAX(pid, 0);
}
