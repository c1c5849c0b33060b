/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm gc: reap dead members and give free memory back now. */
#include <inttypes.h>
#include <stdlib.h>

#include "command.h"
#include "regions/inspection.h"

/* Joining would only wait for that member, and then fail. */
static int refuse_if_stalled(const struct inspection *inspection)
{
	char *warning =
		inspection->locker && inspection->locker->stop ? lock_warning(inspection) : NULL;
	int status = warning ? complain("%s", warning) : STATUS_OK;

	free(warning);
	return status;
}

static int collect(const struct inspection *inspection, bool json)
{
	uint64_t before = region_figure(inspection->region, COW_STAT_COMMITTED), after, freed;
	uint64_t reaped = region_figure(inspection->region, COW_STAT_REAPED);
	cow_region *region;
	int status;

	if (status_of(
		    cow_region_open(cow_region_name(inspection->region), 0, COW_EXISTING, &region)))
		return STATUS_FAILED;
	status = status_of(cow_region_trim(region));
	cow_region_close(region);
	if (status)
		return status;
	after = region_figure(inspection->region, COW_STAT_COMMITTED);
	reaped = region_figure(inspection->region, COW_STAT_REAPED) - reaped;
	freed = before - MIN(before, after);
	if (json)
		print_json(json_pack("{s:o, s:I, s:I, s:I}", "region",
				     json_text(cow_region_name(inspection->region)), "reaped",
				     (json_int_t)reaped, "freed", (json_int_t)freed, "committed",
				     (json_int_t)after));
	else
		say("%s: reaped %" PRIu64 " dead process%s and gave back %s; %s is still committed",
		    cow_region_name(inspection->region), reaped, reaped == 1 ? "" : "es",
		    size_text(freed).text, size_text(after).text);
	return STATUS_OK;
}

static int run(int argc, char **argv)
{
	bool json = wants_json(argc, argv);
	struct inspection inspection;
	int status = inspection_open(&inspection, *operands(argc, argv, 1, 1));

	if (!status && !(status = refuse_if_stalled(&inspection)))
		status = collect(&inspection, json);
	inspection_close(&inspection);
	return status;
}

const struct command gc_command = {
	.name = "gc",
	.usage = "REGION [--json]",
	.summary = "Reap dead members, and give free memory back to the system now",
	.help = "Members do both by themselves as they work, so this is for a region that is "
		"idle.\n"
		"It joins the region for a moment, and takes nothing that is held.\n\n"
		"      --json  print JSON\n\n"
		"Example:\n"
		"  cowshm gc /dev/shm/models\n",
	.options = (const struct option[]){ JSON_OPTION, HELP_OPTION, { 0 } },
	.run = run,
};
