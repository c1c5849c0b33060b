/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Descriptors and folders, without malloc(). */
#ifndef CW_OS_FILE_H
#define CW_OS_FILE_H

#include "os/util.h"

/*
 * Each gives a close-on-exec descriptor above 2, so that a program with a closed stdout cannot
 * print into it, or a negative errno with the detail set. Files in folders get mode 0600.
 */
int cw_os_open(int folder, const char *path, int flags);
int cw_os_memfd(const char *name);
int cw_os_datagram_socket(void);
int cw_os_dup(int fd);
/* Give @fd another number, if possible not a low one. It stays as it is on failure. */
int cw_os_renumber(int fd);
/* The same file through an open file description of its own. */
int cw_os_reopen(int fd, int flags);
/* The same for the file that is mapped at @page, by itself. It needs CAP_CHECKPOINT_RESTORE. */
int cw_os_reopen_mapped(const char *page, int flags);

/* The path by which @fd was opened, made absolute. */
bool cw_os_path_of(int fd, char *path, size_t size);
/* The first result other than -ENOENT of @try on an entry of @folder, "." and ".." aside. */
int cw_os_first_in(int folder, int (*try)(int folder, const char *entry, const void *arg),
		   const void *arg);

/* A process in sight that has a write lock on the file of @fd, or 0. */
int cw_os_find_locker(int fd);
/* Open the memfd called @name with inode @inode, among the descriptors of any process in sight. */
int cw_os_find_memfd(const char *name, uint64_t inode, int hint_pid, int flags);

#endif
