/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Whether a device may have page-locked some of this process's memory. It would go on with the old
 * pages if they were replaced. Linux does not say which pages those are, but they all have memory.
 * All of this may run in a signal handler.
 */
#include <dirent.h>
#include <fcntl.h>
#include <linux/major.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "preload/preload.h"

bool cw_any_resident(const char *at, size_t size)
{
	uintptr_t from = cw_round_up((uintptr_t)at, CW_PAGE);
	uintptr_t to = cw_round_down((uintptr_t)at + size, CW_PAGE);
	unsigned char present[1024];

	for (size_t pages; from < to; from += pages * CW_PAGE) {
		pages = MIN((to - from) / CW_PAGE, sizeof(present));
		if (mincore((void *)from, pages * CW_PAGE, present))
			return true;
		for (size_t i = 0; i < pages; i++)
			if (present[i] & 1)
				return true;
	}
	return false;
}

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
static bool descriptor_pins(int folder, const char *number, bool devices_too)
{
	static const char ring[] = "anon_inode:[io_uring]";
	char link[sizeof(ring)], path[64] = "/proc/thread-self/fdinfo/";
	struct stat status;

	if (*number == '.' || fstat((int)strtol(number, NULL, 10), &status) ||
	    S_ISSOCK(status.st_mode))
		return false;
	if (is_device(&status))
		return devices_too;
	if (readlinkat(folder, number, link, sizeof(link)) != sizeof(ring) - 1 ||
	    memcmp(link, ring, sizeof(ring) - 1) != 0)
		return false;
	return counts_any(strncat(path, number, sizeof(path) - strlen(path) - 1), "\nUserBufs:");
}

bool cw_has_pins(bool devices_too)
{
	int fd = open("/proc/thread-self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	bool any = fd < 0 || counts_any("/proc/thread-self/status", "\nVmPin:");
	_Alignas(struct dirent64) char entries[1024];

	for (ssize_t size; !any && (size = getdents64(fd, entries, sizeof(entries))) > 0;) {
		for (ssize_t at = 0; at < size && !any;) {
			const struct dirent64 *entry = (const struct dirent64 *)(entries + at);

			at += entry->d_reclen;
			any = descriptor_pins(fd, entry->d_name, devices_too);
		}
	}
	if (fd >= 0)
		close(fd);
	return any;
}
