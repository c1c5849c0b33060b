/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Whether the kernel or a device may be writing to this process's memory, with no thread of it
 * running. Such a write would be lost if the pages were replaced. Linux does not say which they
 * are.
 *
 * The preload has a copy of this code too. All of it may run in a signal handler.
 */
#include "os/devices.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/major.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* Whether a file in /proc has a number after @field that is not 0. In doubt, it has. */
static bool counts_any(const char *path, const char *field)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	char text[4096], *line;
	ssize_t size = fd < 0 ? 0 : read(fd, text, sizeof(text) - 1);

	if (fd >= 0)
		close(fd);
	text[MAX(size, 0)] = '\0';
	line = strstr(text, field);
	return !line || strtoul(line + strlen(field), NULL, 10);
}

/* Anything but the likes of /dev/null and terminals. */
static bool is_device(const struct stat *status)
{
	unsigned kind = major(status->st_rdev);

	return S_ISCHR(status->st_mode) && kind != MEM_MAJOR && kind != TTY_MAJOR &&
	       kind != TTYAUX_MAJOR && kind - UNIX98_PTY_SLAVE_MAJOR >= UNIX98_PTY_MAJOR_COUNT;
}

/* VmPin leaves out the rings of a privileged process. */
static bool descriptor_pins(int folder, const char *number, enum cw_doubt doubt)
{
	static const char ring[] = "anon_inode:[io_uring]";
	char link[sizeof(ring)], path[64] = "/proc/thread-self/fdinfo/";
	struct stat status;

	if (*number == '.' || fstat((int)strtol(number, NULL, 10), &status) ||
	    S_ISSOCK(status.st_mode))
		return false;
	if (is_device(&status))
		return doubt >= CW_DOUBT_DEVICES;
	if (readlinkat(folder, number, link, sizeof(link)) != sizeof(ring) - 1 ||
	    memcmp(link, ring, sizeof(ring) - 1) != 0)
		return false;
	return doubt >= CW_DOUBT_RINGS ||
	       counts_any(strncat(path, number, sizeof(path) - strlen(path) - 1), "\nUserBufs:");
}

bool cw_os_has_pins(enum cw_doubt doubt)
{
	int fd = open("/proc/thread-self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	bool any = fd < 0 || counts_any("/proc/thread-self/status", "\nVmPin:");
	_Alignas(struct dirent64) char entries[1024];

	for (ssize_t size; !any && (size = getdents64(fd, entries, sizeof(entries))) > 0;) {
		for (ssize_t at = 0; at < size && !any;) {
			const struct dirent64 *entry = (const struct dirent64 *)(entries + at);

			at += entry->d_reclen;
			any = descriptor_pins(fd, entry->d_name, doubt);
		}
	}
	if (fd >= 0)
		close(fd);
	return any;
}
