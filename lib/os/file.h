/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Descriptors, and the byte locks that stand for a process being alive. */
#ifndef CW_OS_FILE_H
#define CW_OS_FILE_H

#include "os/util.h"

/*
 * Each gives a close-on-exec descriptor above 2, so that a program with a closed stdout cannot
 * print into it, or a negative errno with the detail set. New files have mode 0600.
 */
int cw_os_open(int folder, const char *path, int flags);
int cw_os_memfd(const char *name);
int cw_os_dup(int fd);
/* Give @fd another number, if possible not a low one. It stays as it is on failure. */
int cw_os_renumber(int fd);
/* The same file through an open file description of its own. */
int cw_os_reopen(int fd, int flags);

/* Open file description locks on one byte. @type is F_RDLCK, F_WRLCK or F_UNLCK. It waits. */
int cw_os_lock_byte(int fd, uint64_t byte, short type);
/* Whether another description locks the byte. In doubt, it does. */
bool cw_os_byte_locked(int fd, uint64_t byte);

/*
 * Keep @fd's description, and so its locks, for as long as a page stays mapped. That survives
 * closing the descriptor, and ends with cw_os_unmap(), exit or exec.
 */
int cw_os_anchor(int fd, char **page);

/* Open the memfd called @name with inode @inode, among the descriptors of any process in sight. */
int cw_os_find_memfd(const char *name, uint64_t inode, int hint_pid, int flags);

#endif
