/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Files that last as long as the process. */
#ifndef TESTS_SCRATCH_H
#define TESTS_SCRATCH_H

#include <limits.h>
#include <stddef.h>

struct t_path {
	char text[PATH_MAX];
};

/* @name in a folder of this process's own on tmpfs, which is removed at exit. */
struct t_path t_scratch(const char *name);
void t_write_file(const char *path, const void *data, size_t size);

#endif
