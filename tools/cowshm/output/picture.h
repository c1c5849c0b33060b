/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A picture of ranges of bytes, for a terminal, as SVG or as JSON. */
#ifndef COWSHM_TOOL_PICTURE_H
#define COWSHM_TOOL_PICTURE_H

#include "output/output.h"

#define CATEGORIES_MAX 6

/* The first category of a picture is its background, and the others lie over it. */
struct category {
	const char *name, *meaning;
	char mark; /* a capital, but for the background */
	const char *terminal, *svg;
};

/* A run of bytes, cut into equal cells. */
struct band {
	const char *name;
	uint64_t size, cell_size;
	size_t count;
	uint64_t (*cells)[CATEGORIES_MAX]; /* bytes of each category */
};

struct picture {
	char *title;
	const struct category *categories; /* end with a zeroed one */
	size_t columns, rows;		   /* of a band, at most */
	struct band bands[2];
};

/* Give a band cells for @size bytes. One that never gets any is left out of the picture. */
void band_init(const struct picture *picture, struct band *band, const char *name, uint64_t size);
void band_paint(struct band *band, int category, uint64_t offset, uint64_t size);

void picture_print(const struct picture *picture);
void picture_print_svg(const struct picture *picture);
json_t *picture_json(const struct picture *picture);
void picture_free(struct picture *picture);

#endif
