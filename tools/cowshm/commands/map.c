/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm map: a picture of a region's space, or of a buffer's pages. */
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "command.h"
#include "output/picture.h"
#include "regions/inspection.h"
#include "regions/pages.h"

/* What a line of the terminal's picture has besides its cells. */
#define FRAME_COLUMNS 13

/* The colours of the SVG are Okabe and Ito's, which the colour-blind can tell apart. */
static const struct category region_categories[] = {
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
	PAGES_UNCHANGED,
	PAGES_CHANGED,
	PAGES_PRIVATE
};

static const struct category buffer_categories[] = {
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

static void draw_region(const struct inspection *inspection, struct picture *picture)
{
	uint64_t ends[2] = { 0 };

	picture->categories = region_categories;
	picture->title =
		formatted("%s: %s committed of %s", cow_region_name(inspection->region),
			  size_text(region_figure(inspection->region, COW_STAT_COMMITTED)).text,
			  size_text(region_figure(inspection->region, COW_STAT_LIMIT)).text);
	cow_survey_extents(inspection->survey, measure_extent, ends);
	band_init(picture, &picture->bands[0], "plain pool", ends[0]);
	band_init(picture, &picture->bands[1], "pinned pool", ends[1]);
	cow_survey_extents(inspection->survey, paint_extent, picture);
}

struct painter {
	struct band *band;
	bool *painted;	/* by page */
	json_t *ranges; /* NULL if they are not wanted */
	int pid;	/* 0 for the snapshot's own changes */
};

static void paint_range(const struct painter *painter, uint64_t offset, uint64_t size)
{
	int category = painter->pid ? PAGES_PRIVATE : PAGES_CHANGED;
	json_t *row;

	for (uint64_t page = offset / PAGE; page * PAGE < offset + size; page++) {
		if (!painter->painted[page])
			band_paint(painter->band, category, page * PAGE, PAGE);
		painter->painted[page] = true;
	}
	if (!painter->ranges)
		return;
	row = add_row(painter->ranges);
	set_text(row, "kind", buffer_categories[category].name);
	set_number(row, "offset", offset);
	set_number(row, "size", size);
	if (painter->pid)
		set_number(row, "pid", painter->pid);
}

static int paint_change(size_t offset, size_t size, void *arg)
{
	paint_range(arg, offset, size);
	return 0;
}

static void paint_written(const struct painter *painter, cow_region *region,
			  const struct cow_object *object)
{
	struct range whole = { object->offset, object->offset + object->size };
	struct pages pages = pages_read(region, painter->pid, &(struct ranges){ &whole, 1 });

	if (!pages.has_ranges)
		complain("the private pages of process %d cannot be seen", painter->pid);
	ranges_merge(&pages.written);
	for (size_t i = 0; i < pages.written.count; i++)
		paint_range(painter, pages.written.at[i].start - whole.start,
			    pages.written.at[i].end - pages.written.at[i].start);
	pages_free(&pages);
}

static int draw_buffer(const struct inspection *inspection, const char *name,
		       struct picture *picture, json_t *ranges)
{
	struct painter painter = { .band = picture->bands, .ranges = ranges };
	const struct cow_binding *binding;
	const struct cow_object *object;
	int status;

	if (inspection_find(inspection, name, &object, &binding))
		return STATUS_FAILED;
	if (object->kind > COW_OBJECT_SNAPSHOT)
		return complain("'%s' is not a buffer; try cowshm stat", name);
	picture->categories = buffer_categories;
	picture->title = formatted("%s:%s: %s, %u holder%s", cow_region_name(inspection->region),
				   name, state_name(state_of(inspection, object)), object->holders,
				   object->holders == 1 ? "" : "s");
	band_init(picture, painter.band, object->base ? "snapshot" : "buffer", object->size);
	band_paint(painter.band, PAGES_UNCHANGED, 0, object->size);
	painter.painted = or_die(calloc(object->size / PAGE + 1, sizeof(bool)));
	status = status_of(cow_survey_changes(inspection->survey, object, paint_change, &painter));
	for (uint32_t i = 0; !status && i < object->holders; i++) {
		const struct cow_member *member =
			cow_survey_holder(inspection->survey, object, i)->member;

		painter.pid = member ? inspection->processes[member->index].pid : 0;
		if (painter.pid)
			paint_written(&painter, inspection->region, object);
	}
	free(painter.painted);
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
	struct inspection inspection;
	char **args;

	for (int option; (option = next_option(argc, argv)) != -1; format = option)
		if (format && format != option)
			usage_error("--json and --svg exclude each other");
	args = operands(argc, argv, 1, 2);
	size_picture(&picture, format);
	ranges = format == 'j' && args[1] ? or_die(json_array()) : NULL;
	status = inspection_open(&inspection, args[0]);
	if (!status && args[1])
		status = draw_buffer(&inspection, args[1], &picture, ranges);
	else if (!status)
		draw_region(&inspection, &picture);
	if (!status && format == 'j') {
		json = picture_json(&picture);
		if (ranges)
			json_object_set(json, "ranges", ranges);
		print_json(json);
	} else if (!status) {
		(format ? picture_print_svg : picture_print)(&picture);
	}
	if (!status)
		status = complain_of_damage(&inspection);
	json_decref(ranges);
	picture_free(&picture);
	inspection_close(&inspection);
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
