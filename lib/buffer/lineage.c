/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What a writer remembers of its snapshots, and how their runs get back into the base.
 *
 * Each snapshot has all the runs of the one before, but for pages changed since and pages already
 * folded. So a page in the oldest living snapshot's runs is hidden from all later ones too, and
 * from the writer, who has a private copy. If those are all the holders that the base has, nobody
 * can see that page of the base, and it can be overwritten with the run. Any snapshot made from
 * these, in any process, either hides the same pages or holds the base itself.
 *
 * Folding writes only bytes that nobody can see, so the writer may die at any point of it.
 */
#include <stdlib.h>
#include <string.h>

#include "buffer/mapping.h"
#include "copy/copy.h"
#include "os/memory.h"

int cw_lineage_begin(cow_buf *buf)
{
	struct cw_lineage *lineage = cw_os_calloc(1, sizeof(*lineage));
	struct cw_local *beneath = buf->local;
	int err;

	if (!lineage)
		return -ENOMEM;
	lineage->base_page = buf->offset / CW_PAGE;
	if (beneath->sort == CW_LAYERED) {
		err = cw_local_find(cw_region_of(buf), beneath->layers->version->base,
				    &lineage->base);
		if (err) {
			free(lineage);
			return err;
		}
		lineage->latest_page = lineage->base_page;
		lineage->base_page += beneath->layers->version->base_page;
		lineage->versions[lineage->count++] = cw_local_get(beneath);
	} else if (!buf->mapping->hollow) {
		lineage->base = cw_local_get(beneath);
		lineage->foldable = true;
	}
	buf->mapping->lineage = lineage;
	return 0;
}

static void forget(struct cw_lineage *lineage, unsigned index)
{
	cw_local_put(lineage->versions[index]);
	lineage->count--;
	memmove(&lineage->versions[index], &lineage->versions[index + 1],
		(lineage->count - index) * sizeof(void *));
}

void cw_lineage_restart(struct cw_lineage *lineage, struct cw_local *base)
{
	while (lineage->count)
		forget(lineage, lineage->count - 1);
	cw_local_put(lineage->base);
	*lineage = (struct cw_lineage){ .base = base, .foldable = true };
}

void cw_lineage_destroy(struct cw_lineage *lineage)
{
	if (lineage)
		cw_lineage_restart(lineage, NULL);
	free(lineage);
}

void cw_lineage_append(struct cw_lineage *lineage, struct cw_local *version)
{
	/* Without folding, only the latest is of use. */
	if (lineage->count == CW_TRACKED_MAX || (lineage->count && !lineage->foldable))
		forget(lineage, 0);
	lineage->versions[lineage->count++] = version;
	lineage->latest_page = 0;
}

static void fold(struct cw_lineage *lineage, const struct cw_layers *layers)
{
	const struct cw_version *version = layers->version;
	char *base = lineage->base->data + lineage->base_page * CW_PAGE;

	for (uint32_t i = 0; i < version->run_count; i++) {
		const struct cw_run *run = &version->runs[i];

		if (version->chunks[run->chunk].generation <= lineage->folded)
			continue;
		cw_copy_cold(base + run->page * CW_PAGE, cw_run_source(layers, run),
			     run->pages * CW_PAGE);
		CW_POINT("snapshot.folding");
	}
	lineage->folded = version->generation;
}

static bool abandoned(struct cw_local *version)
{
	return cw_local_held_only(version, 1, 1);
}

void cw_lineage_tidy(cow_buf *buf)
{
	struct cw_lineage *lineage = buf->mapping->lineage;
	const struct cw_layers *oldest;

	if (!lineage || !lineage->foldable || !lineage->count)
		return;
	for (unsigned i = lineage->count - 1; i--;)
		if (abandoned(lineage->versions[i]))
			forget(lineage, i);
	oldest = lineage->versions[0]->layers;
	if (oldest->version->generation > lineage->folded &&
	    cw_local_held_only(lineage->base, 1 + (lineage->base == buf->local),
			       1 + lineage->count) &&
	    !cw_local_unguard(lineage->base))
		fold(lineage, oldest);
	if (lineage->count == 1 && oldest->version->generation <= lineage->folded &&
	    abandoned(lineage->versions[0]))
		forget(lineage, 0);
}
