/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Short sequences of library calls that several commands make: finding NAME/TENSOR, making a
 * scratch region, and reading a figure.
 */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "regions/calls.h"

/* A labelled bundle becomes a checkpoint, outside the region's own budget. */
static int gather(cow_buf **buf)
{
	cow_region *scratch;
	cow_buf *checkpoint;
	int error = open_scratch_region("gather", &scratch);

	if (!error) {
		error = cow_checkpoint_gather(scratch, *buf, &checkpoint);
		cow_region_close(scratch);
	}
	if (error == -EPROTOTYPE)
		return 0;
	cow_release(*buf);
	*buf = error ? NULL : checkpoint;
	return error;
}

/* Both a name and a tensor's name may have slashes. The longest name that is a checkpoint wins. */
int lookup_path(cow_region *region, const char *name, const char **tensor, cow_buf **out)
{
	char *prefix = or_die(strdup(name)), *slash;
	int error = cow_lookup(region, name, out);
	cow_buf *whole = NULL;

	*tensor = name;
	if (!error && cow_kind_of(*out) == COW_KIND_BUNDLE) {
		free(prefix);
		return gather(out);
	}
	while ((error == -ENOENT || error == -ENAMETOOLONG) && (slash = strrchr(prefix, '/')) &&
	       slash != prefix) {
		*slash = '\0';
		error = cow_lookup(region, prefix, &whole);
		if (error)
			continue;
		*tensor = name + strlen(prefix) + 1;
		error = cow_checkpoint_get(whole, *tensor, out);
		cow_release(whole);
		break;
	}
	free(prefix);
	/* If no part of it is a name, the error should be about all of it. */
	return error == -ENOENT && *tensor == name ? cow_lookup(region, name, out) : error;
}

int open_scratch_region(const char *purpose, cow_region **out)
{
	char name[64];
	int error = -EEXIST;

	/* Another pid namespace can have the same pid. */
	for (int attempt = 0; error == -EEXIST; attempt++) {
		snprintf(name, sizeof(name), "cowshm-%s-%d-%d", purpose, getpid(), attempt);
		error = cow_region_open(name, 0, COW_EXCL, out);
	}
	return error;
}

uint64_t region_figure(cow_region *region, enum cow_stat which)
{
	uint64_t value;

	return cow_region_stat(region, which, &value) ? 0 : value;
}

/* As when joining, the checker runs only if no member is at work. */
int region_damage(cow_region *region)
{
	if (region_figure(region, COW_STAT_MEMBERS) || cow_region_check(region) != -EUCLEAN)
		return 0;
	return -EUCLEAN;
}

/* The record is described in docs/format.md. */
void set_loaded_file(json_t *row, cow_region *region)
{
	struct cow_summary summary;
	char path[PATH_MAX] = "";
	uint64_t stamp = 0;

	if (!strncmp(cow_region_name(region), "load-", strlen("load-")) &&
	    !cow_peek_bytes(region, "file", &stamp, 0, 0, path) &&
	    !cow_peek(region, "file", &summary, NULL, NULL) && summary.kind == COW_KIND_BYTES &&
	    summary.size < sizeof(path) &&
	    !cow_peek_bytes(region, "file", &stamp, 0, summary.size, path))
		set_text(row, "file", path);
}
