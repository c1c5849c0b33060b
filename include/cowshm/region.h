/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Regions: the shared memory that buffers live in. Include <cowshm.h>. */
#ifndef COWSHM_REGION_H
#define COWSHM_REGION_H

#include <cowshm/base.h>

enum cow_region_flags {
	COW_EXISTING = 1 << 0, /* do not create: -ENOENT */
	COW_EXCL = 1 << 1,     /* only create: -EEXIST */
	COW_INSPECT = 1 << 2,  /* look without joining, locking or writing; implies COW_EXISTING */
	COW_HIGH_FD = 1 << 3,  /* if not yet attached, keep its descriptor off the lowest numbers */
	COW_SERVE = 1 << 4,    /* let this user's processes join where /proc keeps them out */
};

/**
 * cow_region_open() - Attach to a region, creating it if need be.
 * @name: a plain name of up to 200 bytes, for memory that goes with its last member; a path
 *        (anything with a slash), for a file that stays until removed; or NULL, for
 *        $COWSHM_REGION, else a fresh plain name.
 * @limit: the budget in bytes if this call creates the region. With 0 it is three quarters of the
 *         machine's memory or of the cgroup's limit, whichever is less.
 *
 * Racing creators end up in one region. A process is one member however often it opens a region.
 * With COW_INSPECT, only the calls that report work; the others give -EROFS.
 *
 * A plain name is reached through /proc, which is closed if the members are not dumpable, as after
 * setuid(), or have another primary group. With COW_SERVE a thread of this process hands the region
 * to those who come by its name, until it detaches. A forked child serves once it has opened the
 * region so itself. A process that changes its user keeps the plain names that it has open.
 *
 * Return: 0, -ENOENT, -EEXIST, -EACCES for another user's region, -EMEDIUMTYPE for a file that is
 * no region, -EPROTONOSUPPORT for a newer format, -EUCLEAN for a damaged one, -EHOSTUNREACH if its
 * members cannot be reached, -EUSERS if it has 4,096 members; -ENOLCK, -ENODEV or
 * -ENOTSUP if its file system lacks what safety needs; -ENOTSUP if it was made under another page
 * size; -EXDEV if it is in use through a mount that shares no locks with this one; -EBUSY if a
 * stopped process of libcowshm 0.1 holds its name.
 */
COW_API int cow_region_open(const char *name, size_t limit, unsigned flags, cow_region **out);

/**
 * cow_region_open_group() - Attach to a file region that the users of a group share.
 * @group: its number. Another user's region is opened only if it has this group.
 * @mode: for a new file, whatever the umask: 0660 lets the group join, 0640 lets it open with
 *        COW_INSPECT and read, and 0600 keeps it out. An existing file is left as it is.
 *
 * Members trust each other: each can read and change all that is in the region. Those who may only
 * read the file cannot change it. cow_region_open() and cow_region_open_fd() take @group and @mode
 * from $COWSHM_GROUP and $COWSHM_MODE, if set; the mode is 0660 by default.
 *
 * Return: as cow_region_open(); -EINVAL for a plain name or another mode; -EPERM if the creator is
 * not in @group.
 */
COW_API int cow_region_open_group(const char *path, size_t limit, unsigned flags, unsigned group,
				  unsigned mode, cow_region **out);

/**
 * cow_region_open_fd() - Attach to the region behind a descriptor, which stays the caller's.
 */
COW_API int cow_region_open_fd(int fd, unsigned flags, cow_region **out);

/**
 * cow_region_fd() - The region's descriptor, to pass to another process. Do not close it.
 *
 * Return: the descriptor, or -EBADF if the program closed it and it cannot be found again.
 */
COW_API int cow_region_fd(cow_region *region);

/**
 * cow_region_move_fd() - Give the region's descriptor another number, and close the old one.
 *
 * It waits for the calls that other threads are in. Do not call it from a callback of the library.
 *
 * Return: the new descriptor, -EMFILE, or as cow_region_fd().
 */
COW_API int cow_region_move_fd(cow_region *region);

/**
 * cow_region_name() - The plain name or absolute path by which others can open the region.
 */
COW_API const char *cow_region_name(const cow_region *region);

/**
 * cow_region_close() - Undo one open. Handles keep the region attached. NULL is ignored.
 */
COW_API void cow_region_close(cow_region *region);

/**
 * cow_region_remove() - Take away a region's name or file. Its members go on undisturbed.
 *
 * Return: 0, -ENOENT, or -EMEDIUMTYPE for a file that is no region, which is left alone.
 */
COW_API int cow_region_remove(const char *name);

/**
 * cow_region_list() - Call @each with the plain name of every live region of this user.
 *
 * Return: 0, a negative errno, or the first value other than 0 that @each returned.
 */
COW_API int cow_region_list(int (*each)(const char *name, void *arg), void *arg);

/**
 * cow_region_trim() - Reap dead members and give warm free memory back to the system now.
 *
 * Both also happen by themselves, during the calls of any member.
 */
COW_API int cow_region_trim(cow_region *region);

/**
 * cow_region_check() - Verify every invariant of the shared structures.
 *
 * Return: 0, -EUCLEAN if one is broken, or with COW_INSPECT -EBUSY if the region never held still.
 */
COW_API int cow_region_check(cow_region *region);

enum cow_stat {
	COW_STAT_BUFFERS,      /* live buffers and snapshots */
	COW_STAT_USED,	       /* bytes that they occupy */
	COW_STAT_COMMITTED,    /* bytes taken from the system, warm ones included */
	COW_STAT_MEMBERS,      /* live attached processes */
	COW_STAT_LIMIT,	       /* the budget, which bounds COW_STAT_COMMITTED */
	COW_STAT_WARM,	       /* free bytes kept for reuse, which a trim gives back */
	COW_STAT_NAMES,	       /* published names */
	COW_STAT_TICKETS,      /* tickets not yet redeemed */
	COW_STAT_PINNED,       /* committed bytes of the COW_PINNED pool */
	COW_STAT_COPIED,       /* bytes copied so far to keep holders apart */
	COW_STAT_REAPED,       /* members so far that ended without detaching */
	COW_STAT_REPAIRS,      /* times so far that a member died in the middle of a change */
	COW_STAT_LARGEST_FREE, /* the largest buffer that committed memory has room for */
	COW_STAT_LOCKER,       /* with COW_INSPECT, the id of the member inside the lock, or 0 */
};

/**
 * cow_region_stat() - Read one figure. Dead members are reaped first, unless inspecting.
 *
 * COW_STAT_BUFFERS, COW_STAT_USED and COW_STAT_TICKETS take time in proportion to the buffers.
 */
COW_API int cow_region_stat(cow_region *region, enum cow_stat which, uint64_t *out);

enum cow_setting {
	COW_SET_WARM_BYTES,   /* cap on warm memory; at first half the budget, at most 2 GiB */
	COW_SET_WARM_MS,      /* how long it stays warm unused; at first 10,000 */
	COW_SET_PINNED_BYTES, /* cap on the COW_PINNED pool; at first the budget */
};

/**
 * cow_region_set() - Change a setting, for all members.
 */
COW_API int cow_region_set(cow_region *region, enum cow_setting which, uint64_t value);

#endif
