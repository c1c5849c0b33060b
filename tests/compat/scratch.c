/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "compat/scratch.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/support.h"

static char folder[] = "/dev/shm/cowshm-test-XXXXXX";

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status, (void)type, (void)place;
	return remove(path);
}

static void remove_folder(void)
{
	nftw(folder, remove_one, 4, FTW_DEPTH | FTW_PHYS);
}

struct t_path t_scratch(const char *name)
{
	static bool made;
	struct t_path path;

	if (!made) {
		CHECK(mkdtemp(folder));
		OK(atexit(remove_folder));
		made = true;
	}
	snprintf(path.text, sizeof(path.text), "%s/%s", folder, name);
	return path;
}

void t_write_file(const char *path, const void *data, size_t size)
{
	FILE *file = fopen(path, "w");

	CHECK(file);
	EQUAL(fwrite(data, 1, size, file), size);
	OK(fclose(file));
}
