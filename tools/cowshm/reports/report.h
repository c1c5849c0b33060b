/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The reports of stat and top. They are gathered as JSON, and every other form is made from that.
 */
#ifndef COWSHM_TOOL_REPORT_H
#define COWSHM_TOOL_REPORT_H

#include "regions/inspection.h"

/* A number in a report. Lists of these end with a zeroed one. */
struct figure {
	const char *key, *meaning;
	bool is_size, only_grows;
};

/* report.c */

extern const struct figure region_figures[];

json_t *report_region(const struct inspection *inspection);
/* With @for_people, holders are lines of text. @binding may be NULL. */
json_t *report_object(const struct inspection *inspection, const struct cow_object *object,
		      const struct cow_binding *binding, bool for_people);

/* topics.c */

/* Give @report the lists topics and subscriptions: of all topics, or just of @only. */
void report_topics(const struct inspection *inspection, const struct cow_object *only,
		   json_t *report);

/* merging.c */

/* A row for each process that has large blocks which --merge has not merged. */
json_t *report_unmerged(const struct inspection *inspection);
/* Those rows and what is saved; or null, at no cost, if nothing in the region is merging. */
json_t *report_merging(const struct inspection *inspection);
void print_merging(const json_t *report, const char *region);

/* tables.c */

/* The tables of processes, queues, topics and counts, as far as @report has any. */
void print_report_tables(FILE *stream, const json_t *report);

/* prometheus.c */

void print_prometheus(const json_t *report);

#endif
