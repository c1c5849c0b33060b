/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The rows of cowshm ls REGION. A row is a name, or an object that has none. */
#ifndef COWSHM_TOOL_LISTING_H
#define COWSHM_TOOL_LISTING_H

#include "regions/inspection.h"

enum format {
	FORMAT_TABLE,
	FORMAT_JSON,
	FORMAT_NAMES,
};

/* The index of a key of --sort, or -1 if there is none. */
int listing_key(const char *name);
/* Print every row. It gives a status. */
int listing_print(const struct inspection *inspection, enum format format, int key, bool reverse);
/* One row as JSON, with the holders as one line too if @with_text. @binding may be NULL. */
json_t *listing_row(const struct inspection *inspection, const struct cow_object *object,
		    const struct cow_binding *binding, bool with_text);

#endif
