/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Short sequences of library calls that several commands make. Those that fail give an errno. */
#ifndef COWSHM_TOOL_CALLS_H
#define COWSHM_TOOL_CALLS_H

#include "output/output.h"

/* Look up NAME, or NAME/TENSOR. *@tensor is then what follows the slash, or all of @name. */
int lookup_path(cow_region *region, const char *name, const char **tensor, cow_buf **out);
/* Create a region that nobody else knows of. */
int open_scratch_region(const char *purpose, cow_region **out);
/* One figure of a region, or 0 if it cannot be read. */
uint64_t region_figure(cow_region *region, enum cow_stat which);
/* If Python's load() made @region, set "file" in @row to the path that it read. */
void set_loaded_file(json_t *row, cow_region *region);
/* -EUCLEAN for an inspected region that could not be joined because it is damaged, else 0. */
int region_damage(cow_region *region);

#endif
