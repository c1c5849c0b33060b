/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm map: a picture of a region's space, or of a buffer's pages. */
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "command.h"
#include "output/picture.h"
#include "regions/look.h"
#include "regions/pages.h"

/* What a line of the terminal's picture has besides its cells. */
#define FRAME_COLUMNS 13

/* The colours of the SVG are Okabe and Ito's, which the colour-blind can tell apart. */
static const struct ink region_inks[] = {
	[COW_EXTENT_COMMITTED] = { "free", "committed, and in no buffer", '.', "2", "#d0d0d0" },
	[COW_EXTENT_EXCLUSIVE] = { "exclusive", "buffers with one holder", 'E', "34", "#0072b2" },
	[COW_EXTENT_SHARED] = { "shared", "buffers with several", 'S', "32", "#009e73" },
	[COW_EXTENT_CHANGED] = { "changed", "the changed pages of snapshots", 'C', "33",
				 "#e69f00" },
	[COW_EXTENT_SPARE] = { "spare", "released, and kept by a process", 'K', "36", "#56b4e9" },
	[COW_EXTENT_RECORDS] = { "records", "names, descriptions, queues, counts", 'R', "35",
				 "#cc79a7" },
	{ 0 },
};

enum {
	INK_UNCHANGED,
	INK_CHANGED,
	INK_PRIVATE
};

static const struct ink buffer_inks[] = {
	{ "unchanged", "pages that all holders have in common", '=', "32", "#009e73" },
	{ "changed", "pages in which this snapshot differs from its base", 'C', "33", "#e69f00" },
	{ "private", "other pages, that a process has written for itself", 'P', "31", "#d55e00" },
	{ 0 },
};

static int measure_extent(const struct cow_extent *extent, void *arg)
{
	uint64_t *end = &((uint64_t *)arg)[extent->pinned];

	*end = MAX(*end, extent->offset + extent->size);
	return 0;
}

static int paint_extent(const struct cow_extent *extent, void *arg)
{
	struct picture *picture = arg;

	if (extent->use <= COW_EXTENT_RECORDS)
		band_paint(&picture->bands[extent->pinned], extent->use, extent->offset,
			   extent->size);
	return 0;
}

static void draw_region(const struct look *look, struct picture *picture)
{
	uint64_t ends[2] = { 0 };

	picture->inks = region_inks;
	picture->title = formatted("%s: %s committed of %s", cow_region_name(look->region),
				   size_text(region_figure(look->region, COW_STAT_COMMITTED)).text,
				   size_text(region_figure(look->region, COW_STAT_LIMIT)).text);
	cow_survey_extents(look->survey, measure_extent, ends);
	band_init(picture, &picture->bands[0], "plain pool", ends[0]);
	band_init(picture, &picture->bands[1], "pinned pool", ends[1]);
	cow_survey_extents(look->survey, paint_extent, picture);
}

struct brush {
	struct band *band;
	bool *painted;	/* by page */
	json_t *ranges; /* NULL if they are not wanted */
	int pid;	/* 0 for the snapshot's own changes */
};

static void paint_range(const struct brush *brush, uint64_t offset, uint64_t size)
{
	int ink = brush->pid ? INK_PRIVATE : INK_CHANGED;
	json_t *row;

	for (uint64_t page = offset / PAGE; page * PAGE < offset + size; page++) {
		if (!brush->painted[page])
			band_paint(brush->band, ink, page * PAGE, PAGE);
		brush->painted[page] = true;
	}
	if (!brush->ranges)
		return;
	row = add_row(brush->ranges);
	set_text(row, "kind", buffer_inks[ink].name);
	set_number(row, "offset", offset);
	set_number(row, "size", size);
	if (brush->pid)
		set_number(row, "pid", brush->pid);
}

static int paint_change(size_t offset, size_t size, void *arg)
{
	paint_range(arg, offset, size);
	return 0;
}

static void paint_written(const struct brush *brush, cow_region *region,
			  const struct cow_object *object)
{
	struct range whole = { object->offset, object->offset + object->size };
	struct pages pages = pages_read(region, brush->pid, &(struct ranges){ &whole, 1 });

	if (!pages.has_ranges)
		complain("the private pages of process %d cannot be seen", brush->pid);
	ranges_merge(&pages.written);
	for (size_t i = 0; i < pages.written.count; i++)
		paint_range(brush, pages.written.at[i].start - whole.start,
			    pages.written.at[i].end - pages.written.at[i].start);
	pages_free(&pages);
}

static int draw_buffer(const struct look *look, const char *name, struct picture *picture,
		       json_t *ranges)
{
	struct brush brush = { .band = picture->bands, .ranges = ranges };
	const struct cow_binding *binding;
	const struct cow_object *object;
	int status;

	if (look_find(look, name, &object, &binding))
		return STATUS_FAILED;
	if (object->kind > COW_OBJECT_SNAPSHOT)
		return complain("'%s' is not a buffer; try cowshm stat", name);
	picture->inks = buffer_inks;
	picture->title = formatted("%s:%s: %s, %u holder%s", cow_region_name(look->region), name,
				   state_name(state_of(look, object)), object->holders,
				   object->holders == 1 ? "" : "s");
	band_init(picture, brush.band, object->base ? "snapshot" : "buffer", object->size);
	band_paint(brush.band, INK_UNCHANGED, 0, object->size);
	brush.painted = need(calloc(object->size / PAGE + 1, sizeof(bool)));
	status = report(cow_survey_changes(look->survey, object, paint_change, &brush));
	for (uint32_t i = 0; !status && i < object->holders; i++) {
		const struct cow_member *member =
			cow_survey_holder(look->survey, object, i)->member;

		brush.pid = member ? look->processes[member->index].pid : 0;
		if (brush.pid)
			paint_written(&brush, look->region, object);
	}
	free(brush.painted);
	return status;
}

static void size_picture(struct picture *picture, int format)
{
	struct winsize window;

	picture->columns = format == 's' ? 128 : 64;
	picture->rows = format == 's' ? 64 : 16;
	if (format || ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) || !window.ws_col)
		return;
	for (picture->columns = 256; picture->columns > 8; picture->columns /= 2)
		if (picture->columns + FRAME_COLUMNS <= window.ws_col)
			break;
}

static int run(int argc, char **argv)
{
	struct picture picture = { 0 };
	json_t *ranges, *json;
	int format = 0, status;
	struct look look;
	char **args;

	for (int option; (option = next_option(argc, argv)) != -1; format = option)
		if (format && format != option)
			usage_error("--json and --svg exclude each other");
	args = operands(argc, argv, 1, 2);
	size_picture(&picture, format);
	ranges = format == 'j' && args[1] ? need(json_array()) : NULL;
	status = look_open(&look, args[0]);
	if (!status && args[1])
		status = draw_buffer(&look, args[1], &picture, ranges);
	else if (!status)
		draw_region(&look, &picture);
	if (!status && format == 'j') {
		json = picture_json(&picture);
		if (ranges)
			json_object_set(json, "ranges", ranges);
		print_json(json);
	} else if (!status) {
		(format ? picture_print_svg : picture_print)(&picture);
	}
	if (!status)
		status = look_damage(&look);
	json_decref(ranges);
	picture_free(&picture);
	look_close(&look);
	return status;
}

const struct command map_command = {
	.name = "map",
	.usage = "REGION [NAME] [--svg | --json]",
	.summary = "Draw a region's space, or a buffer's shared and changed pages",
	.help = "NAME may be @ID. If it holds part of a buffer, the whole buffer is drawn.\n\n"
		"      --svg   print SVG\n"
		"      --json  print JSON, with a buffer's exact ranges\n\n"
		"Examples:\n"
		"  cowshm map train\n"
		"  cowshm map train weights --svg > weights.svg\n",
	.options =
		(const struct option[]){
			{ "svg", no_argument, NULL, 's' }, JSON_OPTION, HELP_OPTION, { 0 } },
	.run = run,
};
