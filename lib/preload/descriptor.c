/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The program does not know of the region's descriptor, and may close it or dup2() onto it. To the
 * program it acts as a number that is not open. All of this may run in signal handlers.
 */
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "preload/preload.h"

static cow_region *region;
static struct stat file;
/* A child of vfork() shares these variables, but has descriptors of its own to do as it likes. */
static pid_t owner;
static int guarded = -1;

void cw_descriptor_guard(cow_region *opened)
{
	int fd = cow_region_fd(opened);

	region = opened;
	owner = getpid();
	if (!fstat(fd, &file))
		cw_release(&guarded, fd);
}

bool cw_descriptor_check(void)
{
	static bool lost;
	int was = cw_load(&guarded), fd;

	/* Looking for it means going through all of /proc. */
	if (cw_load(&lost))
		return false;
	fd = cow_region_fd(region);
	if (fd < 0)
		cw_store(&lost, true);
	else if (was >= 0 && was != fd)
		cw_cas(&guarded, &was, fd);
	return fd >= 0;
}

void cw_descriptor_in_child(void)
{
	owner = getpid();
}

bool cw_is_region_file(dev_t device, ino_t inode)
{
	return cw_acquire(&guarded) >= 0 && device == file.st_dev && inode == file.st_ino;
}

/* The descriptor, if it is in [@first, @last] and is to be kept; else -1. */
static int guarded_in(unsigned first, unsigned last)
{
	/* Pairs with the release in cw_descriptor_guard(). */
	int fd = cw_acquire(&guarded);
	struct stat status;

	/* A raw system call can have closed it. */
	if (fd < 0 || (unsigned)fd < first || (unsigned)fd > last || getpid() != owner ||
	    fstat(fd, &status) || !cw_is_region_file(status.st_dev, status.st_ino))
		return -1;
	return fd;
}

CW_INTERPOSE int close(int fd)
{
	if (guarded_in(fd, fd) < 0)
		return cw_after()->close(fd);
	errno = EBADF;
	return -1;
}

CW_INTERPOSE int close_range(unsigned first, unsigned last, int flags)
{
	const struct cw_next *next = cw_after();
	int fd = guarded_in(first, last);

	if (fd < 0)
		return next->close_range(first, last, flags);
	if (first < (unsigned)fd && next->close_range(first, fd - 1, flags))
		return -1;
	return last > (unsigned)fd ? next->close_range(fd + 1, last, flags) : 0;
}

CW_INTERPOSE void closefrom(int first)
{
	const struct cw_next *next = cw_after();
	int fd = guarded_in(first = MAX(first, 0), INT_MAX);

	for (; first < fd; first++)
		next->close(first);
	next->closefrom(first + (fd >= 0));
}

/* If there is no other number to be had, libcowshm finds the file again through another member. */
static void make_way(int from, int to)
{
	int saved = errno, fd = to, cancel_state;

	if (from != to && guarded_in(to, to) >= 0 && !cw_section_inside() &&
	    cw_cas(&guarded, &fd, -1)) {
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
		fd = cow_region_move_fd(region);
		pthread_setcancelstate(cancel_state, NULL);
		cw_release(&guarded, fd < 0 ? to : fd);
	}
	errno = saved;
}

CW_INTERPOSE int dup2(int from, int to)
{
	make_way(from, to);
	return cw_after()->dup2(from, to);
}

CW_INTERPOSE int dup3(int from, int to, int flags)
{
	make_way(from, to);
	return cw_after()->dup3(from, to, flags);
}
