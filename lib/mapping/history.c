/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What a writer remembers of its snapshots, and how their runs get back into the base.
 *
 * Each snapshot has all the runs of the one before, but for pages changed since and pages already
 * written back. So a page in the oldest living snapshot's runs is hidden from all later ones too,
 * and from the writer, who has a private copy. If those are all the holders that the base has,
 * nobody can see that page of the base, and it can be overwritten with the run. Any snapshot made
 * from these, in any process, either hides the same pages or holds the base itself.
 *
 * Writing back changes only bytes that nobody can see, so the writer may die at any point of it.
 */
#include <stdlib.h>
#include <string.h>

#include "copy/copy.h"
#include "mapping/mapping.h"
#include "os/memory.h"

int cw_history_begin(cow_buf *buf)
{
	struct cw_history *history = cw_os_calloc(1, sizeof(*history));
	struct cw_proxy *beneath = buf->proxy;
	int err;

	if (!history)
		return -ENOMEM;
	history->base_page = buf->offset / CW_PAGE;
	if (beneath->sort == CW_LAYERED) {
		err = cw_proxy_find(cw_region_of(buf), beneath->layers->version->base,
				    &history->base);
		if (err) {
			free(history);
			return err;
		}
		history->latest_page = history->base_page;
		history->base_page += beneath->layers->version->base_page;
		history->versions[history->count++] = cw_proxy_get(beneath);
	} else if (!buf->mapping->punched) {
		history->base = cw_proxy_get(beneath);
		history->may_write_back = true;
	}
	buf->mapping->history = history;
	return 0;
}

static void forget(struct cw_history *history, unsigned index)
{
	cw_proxy_put(history->versions[index]);
	history->count--;
	memmove(&history->versions[index], &history->versions[index + 1],
		(history->count - index) * sizeof(void *));
}

void cw_history_restart(struct cw_history *history, struct cw_proxy *base)
{
	while (history->count)
		forget(history, history->count - 1);
	cw_proxy_put(history->base);
	*history = (struct cw_history){ .base = base, .may_write_back = true };
}

void cw_history_destroy(struct cw_history *history)
{
	if (history)
		cw_history_restart(history, NULL);
	free(history);
}

void cw_history_append(struct cw_history *history, struct cw_proxy *version)
{
	/* Without writing back, only the latest is of use. */
	if (history->count == CW_TRACKED_MAX || (history->count && !history->may_write_back))
		forget(history, 0);
	history->versions[history->count++] = version;
	history->latest_page = 0;
}

static void write_back(struct cw_history *history, const struct cw_layers *layers)
{
	const struct cw_version *version = layers->version;
	char *base = history->base->data + history->base_page * CW_PAGE;

	for (uint32_t i = 0; i < version->run_count; i++) {
		const struct cw_run *run = &version->runs[i];

		if (version->chunks[run->chunk].generation <= history->written_back)
			continue;
		cw_copy_cold(base + run->page * CW_PAGE, cw_run_source(layers, run),
			     run->pages * CW_PAGE);
		CW_POINT("snapshot.writing_back");
	}
	history->written_back = version->generation;
}

static bool abandoned(struct cw_proxy *version)
{
	return cw_proxy_held_only(version, 1, 1);
}

void cw_history_tidy(cow_buf *buf)
{
	struct cw_history *history = buf->mapping->history;
	const struct cw_layers *oldest;

	if (!history || !history->may_write_back || !history->count)
		return;
	for (unsigned i = history->count - 1; i--;)
		if (abandoned(history->versions[i]))
			forget(history, i);
	oldest = history->versions[0]->layers;
	if (oldest->version->generation > history->written_back &&
	    cw_proxy_held_only(history->base, 1 + (history->base == buf->proxy),
			       1 + history->count) &&
	    !cw_proxy_unguard(history->base))
		write_back(history, oldest);
	if (history->count == 1 && oldest->version->generation <= history->written_back &&
	    abandoned(history->versions[0]))
		forget(history, 0);
}
