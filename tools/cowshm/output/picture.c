/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Drawing the picture of cowshm map. A band of bytes is cut into equal cells, and each cell counts
 * the bytes of each category in it. A terminal has one character for a cell, and shows the largest
 * category besides the background. SVG stacks them all.
 */
#include "output/picture.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define CELL_LEAST 4096
/* In the units of the SVG. */
#define CELL 8
#define MARGIN 16
#define LEADING 20
#define LABEL 80

void band_init(const struct picture *picture, struct band *band, const char *name, uint64_t size)
{
	*band = (struct band){ name, size, CELL_LEAST };
	while (band->cell_size * picture->columns * picture->rows < size)
		band->cell_size *= 2;
	band->count = (size + band->cell_size - 1) / band->cell_size;
	band->cells = or_die(calloc(band->count + 1, sizeof(*band->cells)));
}

void band_paint(struct band *band, int category, uint64_t offset, uint64_t size)
{
	for (uint64_t end = MIN(offset + size, band->size), step; offset < end; offset += step) {
		step = MIN(end - offset, band->cell_size - offset % band->cell_size);
		band->cells[offset / band->cell_size][category] += step;
	}
}

/* The category that lies most over the background, so that a few changed pages show. -1 for none at
 * all. */
static int category_of(const uint64_t *cell)
{
	int most = 1;

	for (int category = 2; category < CATEGORIES_MAX; category++)
		if (cell[category] > cell[most])
			most = category;
	return cell[most] ? most : cell[0] ? 0 : -1;
}

static uint64_t bytes_of(const uint64_t *cell, int category)
{
	uint64_t bytes = cell[category];

	for (int over = 1; !category && over < CATEGORIES_MAX; over++)
		bytes -= MIN(bytes, cell[over]);
	return bytes;
}

static char mark_of(const struct picture *picture, const uint64_t *cell)
{
	int category = category_of(cell);

	if (category < 0)
		return ' ';
	return 2 * cell[category] >= cell[0] ? picture->categories[category].mark :
					       tolower(picture->categories[category].mark);
}

static uint64_t total_of(const struct picture *picture, int category)
{
	uint64_t total = 0;

	for (size_t i = 0; i < COUNT(picture->bands); i++)
		for (size_t cell = 0; cell < picture->bands[i].count; cell++)
			total += bytes_of(picture->bands[i].cells[cell], category);
	return total;
}

static char *caption_of(const struct band *band)
{
	return formatted("%s: %s, in cells of %s", band->name, size_text(band->size).text,
			 size_text(band->cell_size).text);
}

static void print_band(const struct picture *picture, const struct band *band)
{
	char *caption = caption_of(band);

	printf("\n%s\n", caption);
	free(caption);
	for (size_t first = 0; first < band->count; first += picture->columns) {
		printf("%10s |", size_text(first * band->cell_size).text);
		for (size_t i = first; i < MIN(first + picture->columns, band->count); i++)
			print_coloured(
				picture->categories[MAX(category_of(band->cells[i]), 0)].terminal,
				(char[]){ mark_of(picture, band->cells[i]), '\0' });
		puts("|");
	}
}

void picture_print(const struct picture *picture)
{
	say("%s", picture->title);
	for (size_t i = 0; i < COUNT(picture->bands); i++)
		if (picture->bands[i].count)
			print_band(picture, &picture->bands[i]);
	putchar('\n');
	for (const struct category *category = picture->categories; category->name; category++) {
		printf("%10s  ", size_text(total_of(picture, category - picture->categories)).text);
		print_coloured(category->terminal, (char[]){ category->mark, '\0' });
		printf("  %s: %s\n", category->name, category->meaning);
	}
	puts("A small letter means less than half of the cell.");
}

static void print_xml(const char *text)
{
	char *safe = printable(text);

	for (const char *at = safe; *at; at++) {
		if (strchr("<>&\"", *at))
			printf("&#%d;", *at);
		else
			putchar(*at);
	}
	free(safe);
}

/* It frees @text. */
static void svg_text(size_t x, size_t y, const char *attributes, char *text)
{
	printf("<text x=\"%zu\" y=\"%zu\"%s>", x, y, attributes);
	print_xml(text);
	puts("</text>");
	free(text);
}

static void svg_box(size_t x, size_t y, size_t width, size_t height, const char *name)
{
	printf("<rect x=\"%zu\" y=\"%zu\" width=\"%zu\" height=\"%zu\" class=\"%s\"/>\n", x, y,
	       width, height, name);
}

/* The categories are stacked from the bottom of the cell, each at least one unit high. */
static void svg_cell(const struct picture *picture, const uint64_t *cell, size_t x, size_t y)
{
	size_t room = CELL - 1;

	for (int category = CATEGORIES_MAX - 1; category > 0 && room; category--) {
		size_t height =
			(cell[category] * (CELL - 1) + MAX(cell[0], 1) - 1) / MAX(cell[0], 1);

		room -= height = MIN(height, room);
		if (height)
			svg_box(x, y + room, CELL - 1, height, picture->categories[category].name);
	}
	if (room)
		svg_box(x, y, CELL - 1, room, cell[0] ? picture->categories->name : "none");
}

static size_t height_of(const struct picture *picture, const struct band *band)
{
	size_t rows = (band->count + picture->columns - 1) / picture->columns;

	return rows ? 2 * LEADING + rows * CELL : 0;
}

void picture_print_svg(const struct picture *picture)
{
	size_t width = 2 * MARGIN + LABEL + picture->columns * CELL, y = MARGIN + LEADING / 2;
	size_t height = y + height_of(picture, &picture->bands[0]) +
			height_of(picture, &picture->bands[1]) + LEADING / 2 + MARGIN;
	const struct category *category;

	for (category = picture->categories; category->name; category++)
		height += LEADING;
	printf("<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%zu\" height=\"%zu\" "
	       "font-family=\"sans-serif\" font-size=\"13\">\n<title>",
	       width, height);
	print_xml(picture->title);
	puts("</title>\n<style>\n.page { fill: #ffffff }\n.none { fill: #f6f6f6 }");
	for (category = picture->categories; category->name; category++)
		printf(".%s { fill: %s }\n", category->name, category->svg);
	puts("</style>");
	svg_box(0, 0, width, height, "page");
	svg_text(MARGIN, y, " font-weight=\"bold\"", formatted("%s", picture->title));
	for (const struct band *band = picture->bands;
	     band < picture->bands + COUNT(picture->bands); y += height_of(picture, band++)) {
		if (band->count)
			svg_text(MARGIN, y + 3 * LEADING / 2, "", caption_of(band));
		for (size_t i = 0; i < band->count; i++) {
			size_t top = y + 2 * LEADING + i / picture->columns * CELL;

			if (i % (4 * picture->columns) == 0)
				svg_text(MARGIN + LABEL - CELL, top + CELL,
					 " text-anchor=\"end\" font-size=\"11\"",
					 formatted("%s", size_text(i * band->cell_size).text));
			svg_cell(picture, band->cells[i],
				 MARGIN + LABEL + i % picture->columns * CELL, top);
		}
	}
	for (category = picture->categories, y += LEADING / 2; category->name; category++) {
		y += LEADING;
		svg_box(MARGIN + LABEL, y - LEADING / 2, 11, 11, category->name);
		svg_text(
			MARGIN + LABEL + LEADING, y, "",
			formatted("%s %s: %s",
				  size_text(total_of(picture, category - picture->categories)).text,
				  category->name, category->meaning));
	}
	puts("</svg>");
}

json_t *picture_json(const struct picture *picture)
{
	json_t *totals = or_die(json_object()), *bands = or_die(json_array());

	for (const struct category *category = picture->categories; category->name; category++)
		set_number(totals, category->name,
			   total_of(picture, category - picture->categories));
	for (size_t i = 0; i < COUNT(picture->bands); i++) {
		const struct band *band = &picture->bands[i];
		json_t *row;
		char *marks;

		if (!band->count)
			continue;
		row = add_row(bands);
		marks = or_die(calloc(band->count + 1, 1));
		for (size_t cell = 0; cell < band->count; cell++)
			marks[cell] = mark_of(picture, band->cells[cell]);
		set_text(row, "name", band->name);
		set_number(row, "size", band->size);
		set_number(row, "cell_size", band->cell_size);
		set_text(row, "cells", marks);
		free(marks);
	}
	return or_die(json_pack("{s:o, s:o}", "totals", totals, "bands", bands));
}

void picture_free(struct picture *picture)
{
	free(picture->title);
	for (size_t i = 0; i < COUNT(picture->bands); i++)
		free(picture->bands[i].cells);
}
