/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What merging has saved in a region, and what each of its processes could not merge. */
#include <stdlib.h>

#include "regions/sharing.h"
#include "reports/report.h"

json_t *report_unmerged(const struct inspection *inspection)
{
	json_t *rows = or_die(json_array());

	for (size_t i = 0; i < inspection->totals->members; i++) {
		const struct cow_member *member = inspection->processes[i].member;
		const char *why = cow_unmerged_text(member->unmerged_why);
		json_t *row;

		if (!member->alive || !member->unmerged)
			continue;
		row = process_json(&inspection->processes[i]);
		json_array_append_new(rows, row);
		set_number(row, "size", member->unmerged);
		set_text(row, "reason", why ? why : "unknown");
	}
	sort_rows(rows, "size", false);
	return rows;
}

json_t *report_merging(const struct inspection *inspection)
{
	json_t *unmerged = report_unmerged(inspection), *report;
	struct sharing sharing;

	if (!inspection->totals->twins && !json_array_size(unmerged)) {
		json_decref(unmerged);
		return json_null();
	}
	sharing = sharing_measure(inspection);
	free(sharing.processes);
	report = or_die(json_pack("{s:o}", "unmerged", unmerged));
	set_number(report, "saved", sharing.saved);
	return report;
}

void print_merging(const json_t *report, const char *region)
{
	char *name;

	if (!json_is_object(report))
		return;
	name = printable(region);
	printf("\n%s: sharing saves %s\n", name, size_text(number_at(report, "saved")).text);
	free(name);
	print_report_tables(stdout, report);
}
