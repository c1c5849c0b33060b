/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Snapshots of a mapped buffer.
 *
 * The first one switches the mapping to private and copies nothing. Later ones find the private
 * pages, compare each with its last shared copy, and copy those that changed into a new chunk. The
 * writer's mapping is only read, so a write made meanwhile is never lost: whatever this snapshot
 * caught of it, the next one compares the page again.
 *
 * The writer may die at any point of making a version. The chunk and the version's table are each a
 * context that only the writer holds, and nobody can reach them until the caller gives a hold on
 * the version to a ticket, a name or a queue. By then all their bytes are written, and the version
 * holds its base and its chunks. A death before that leaves contexts that are reaped with the
 * writer, children and all, and never read. Nothing that an older version can see is written here.
 */
#include <stdlib.h>
#include <string.h>

#include "copy/copy.h"
#include "copy/pool.h"
#include "mapping/mapping.h"
#include "os/bitmap.h"
#include "os/memory.h"
#include "os/pagemap.h"

/* A slice this small a part of its buffer is copied, and the mapping left as it is. */
#define SLICE_FRACTION 256
/* Private pages that are compared to guess how many have changed. */
#define SAMPLES 64
/* Private pages that were compared in vain are worth dropping from this part of all, and 1 MiB. */
#define IDLE_FRACTION 64
#define IDLE_MIN (((size_t)1 << 20) / CW_PAGE)

/* Pages are numbered from the first of those to be shared. */
struct job {
	cow_buf *buf;
	struct cw_history *history;
	size_t first, pages; /* of the mapping */
	const char *live;
	struct cw_proxy *last; /* the latest version, or else the base */
	size_t last_page;
	uint64_t *changed;
	size_t idle; /* private pages that have not changed */
	/* The new version: pages kept from each old chunk, its new place, and the runs so far. */
	uint32_t kept[CW_CHUNKS_MAX], place[CW_CHUNKS_MAX + 1];
	uint32_t run_count, fresh_pages;
	struct cw_run *runs; /* NULL while counting */
};

static bool page_changed(const struct job *job, size_t page)
{
	size_t size = CW_PAGE;

	return !cw_equal(job->live + page * CW_PAGE,
			 cw_proxy_source(job->last, (job->last_page + page) * CW_PAGE, &size),
			 CW_PAGE);
}

static bool mostly_changed(const struct job *job)
{
	size_t private = cw_bits_count(job->changed, job->pages), hits = 0;

	if (private <= job->pages / 2 || job->pages < SAMPLES)
		return false;
	for (size_t i = 0; i < SAMPLES; i++) {
		/* Off the beat, so that a write with a stride is not hit every time. */
		size_t step = job->pages / SAMPLES, page = i * step + (i * 2654435761U >> 7) % step;

		hits += cw_bit(job->changed, page) && page_changed(job, page);
	}
	return hits > SAMPLES * 5 / 8;
}

/* A page and its last shared copy. */
struct pair {
	size_t page;
	const char *old;
};

static void compare_pair(struct job *job, struct pair pair, struct pair next)
{
	if (pair.old && cw_page_equal(job->live + pair.page * CW_PAGE, pair.old,
				      job->live + next.page * CW_PAGE, next.old))
		cw_bits_fill(job->changed, pair.page, pair.page + 1, false);
}

/* Clear the bits of unchanged pages in some words of the bitmap, which no other thread has. */
static void compare_words(void *arg, int thread, int64_t first, int64_t end)
{
	struct job *job = arg;
	size_t limit = MIN((size_t)end * 64, job->pages);
	struct pair waiting = { 0 };

	(void)thread;
	for (size_t from, to = first * 64; cw_bits_next_run(job->changed, limit, &from, &to);) {
		for (size_t page = from; page < to;) {
			size_t size = (to - page) * CW_PAGE;
			const char *old = cw_proxy_source(job->last,
							  (job->last_page + page) * CW_PAGE, &size);

			for (const char *stop = old + size; old < stop; old += CW_PAGE, page++) {
				compare_pair(job, waiting, (struct pair){ page, old });
				waiting = (struct pair){ page, old };
			}
		}
	}
	compare_pair(job, waiting, waiting);
}

static void keep_changed_only(struct job *job)
{
	size_t private = cw_bits_count(job->changed, job->pages);

	cw_pool_run(compare_words, job, cw_div_up(job->pages, 64),
		    cw_pool_threads(private * CW_PAGE));
	job->idle = private - cw_bits_count(job->changed, job->pages);
}

static void emit(struct job *job, size_t from, size_t to, uint32_t chunk, size_t chunk_page)
{
	if (job->runs)
		job->runs[job->run_count] =
			(struct cw_run){ from, to - from, job->place[chunk], chunk_page };
	job->run_count++;
}

/* Emit the changed pages that start in [*@done, @limit), and step *@done past them. */
static void emit_changed(struct job *job, size_t *done, size_t limit)
{
	for (size_t from; (from = cw_bits_find(job->changed, *done, limit, true)) < limit;) {
		*done = cw_bits_find(job->changed, from, job->pages, false);
		emit(job, from, *done, CW_CHUNKS_MAX, job->fresh_pages);
		job->fresh_pages += *done - from;
	}
	*done = MAX(*done, limit);
}

/* Call @each for the part in range of every old run that is not yet in the base. */
static void each_old_run(struct job *job, size_t *done,
			 void (*each)(struct job *job, size_t *done, struct cw_run run))
{
	const struct cw_version *version;
	size_t start = job->last_page, end = start + job->pages;

	if (job->last->sort != CW_LAYERED)
		return;
	version = job->last->layers->version;
	for (const struct cw_run *run = cw_version_seek(version, start);
	     run < version->runs + version->run_count && run->page < end; run++) {
		size_t from = MAX(run->page, start), to = MIN(run->page + run->pages, end);

		if (version->chunks[run->chunk].generation > job->history->written_back)
			each(job, done,
			     (struct cw_run){ from - start, to - from, run->chunk,
					      run->chunk_page + (from - run->page) });
	}
}

static void merge_run(struct job *job, size_t *done, struct cw_run run)
{
	size_t end = run.page + run.pages;

	emit_changed(job, done, run.page);
	while (*done < end) {
		size_t to = cw_bits_find(job->changed, *done, end, true);

		if (to > *done) {
			emit(job, *done, to, run.chunk, run.chunk_page + (*done - run.page));
			job->kept[run.chunk] += to - *done;
			*done = to;
		}
		emit_changed(job, done, MIN(to + 1, end));
	}
}

/* The new version's runs: the changed pages, and what they leave of the old runs. */
static void merge(struct job *job)
{
	size_t done = 0;

	job->run_count = job->fresh_pages = 0;
	memset(job->kept, 0, sizeof(job->kept));
	each_old_run(job, &done, merge_run);
	emit_changed(job, &done, job->pages);
}

static void mark_changed(struct job *job, size_t *done, struct cw_run run)
{
	*done = run.page + run.pages;
	cw_bits_fill(job->changed, run.page, *done, true);
}

/* Count the runs. False if a flat copy is the better deal. */
static bool plan(struct job *job)
{
	const struct cw_region *r = &cw_region_of(job->buf)->core;
	size_t chunks = 0, kept = 0, held = 0, done;

	merge(job);
	for (int i = 0; i < CW_CHUNKS_MAX; i++) {
		if (!job->kept[i])
			continue;
		job->place[i] = chunks++;
		kept += job->kept[i];
		held += r->contexts[job->last->layers->version->chunks[i].context].size / CW_PAGE;
	}
	if (kept + job->fresh_pages > job->pages / 2)
		return false;
	/* A chunk lives as long as any page of it, so old ones are let go once mostly dead. */
	if (chunks == CW_CHUNKS_MAX || held > 2 * kept + job->pages / 16) {
		each_old_run(job, &done, mark_changed);
		merge(job);
		chunks = 0;
	}
	job->place[CW_CHUNKS_MAX] = chunks;
	return true;
}

static void fill(struct job *job, struct cw_version *version, uint32_t chunk)
{
	struct cw_region *r = &cw_region_of(job->buf)->core;
	uint32_t fresh = job->place[CW_CHUNKS_MAX];
	char *pages = cw_bytes(r, &r->contexts[chunk]);

	*version = (struct cw_version){
		.base = job->history->base->context,
		.base_page = job->history->base_page + job->first,
		.pages = job->pages,
		.run_count = job->run_count,
		.chunk_count = fresh + 1,
		.generation = ++job->history->generation,
	};
	for (int i = 0; i < CW_CHUNKS_MAX; i++)
		if (job->kept[i])
			version->chunks[job->place[i]] = job->last->layers->version->chunks[i];
	version->chunks[fresh] = (struct cw_chunk){ chunk, 0, version->generation };
	job->runs = version->runs;
	merge(job);
	for (const struct cw_run *run = job->runs; run < job->runs + job->run_count; run++)
		if (run->chunk == fresh)
			cw_copy_cold(pages + run->chunk_page * CW_PAGE,
				     job->live + run->page * CW_PAGE, run->pages * CW_PAGE);
	cw_add(&r->header->copied, job->fresh_pages * CW_PAGE);
}

static int link_version(struct cw_region *r, uint32_t hold, const struct cw_version *version)
{
	int err = cw_context_adopt(r, r->holds[hold].context, version->base);

	for (uint32_t i = 0; i < version->chunk_count && !err; i++)
		err = cw_context_adopt(r, r->holds[hold].context, version->chunks[i].context);
	return err;
}

static int make_version(struct job *job, struct cw_proxy **out)
{
	cow_region *region = cw_region_of(job->buf);
	struct cw_region *r = &region->core;
	struct cw_request pages = { job->fresh_pages * CW_PAGE, CW_CHUNK };
	struct cw_request table = {
		sizeof(struct cw_version) + job->run_count * sizeof(struct cw_run), CW_VERSION
	};
	uint32_t chunk, hold;
	int err = cw_allocate(r, &pages, &chunk);

	if (err)
		return err;
	err = cw_allocate(r, &table, &hold);
	if (!err) {
		struct cw_version *version = cw_bytes(r, cw_held(r, hold));

		fill(job, version, r->holds[chunk].context);
		err = link_version(r, hold, version);
		if (err || (err = cw_proxy_adopt(region, hold, out)))
			cw_drop(r, hold);
	}
	cw_drop(r, chunk);
	return err;
}

/* A copy of all the pages. Of the whole mapping, it is the base from now on. */
static int flatten(struct job *job, struct cw_proxy **out)
{
	cow_region *region = cw_region_of(job->buf);
	size_t size = job->pages * CW_PAGE;
	int err = cw_proxy_allocate(region, size, job->buf->flags & COW_PINNED, out);

	if (err)
		return err;
	cw_copy((*out)->data, job->live, size);
	cw_add(&region->core.header->copied, size);
	if (job->pages == job->buf->mapping->pages)
		cw_history_restart(job->history, cw_proxy_get(*out));
	return 0;
}

/* *@out starts at the job's first page. */
static int share_pages(struct job *job, struct cw_piece *out)
{
	bool whole = job->pages == job->buf->mapping->pages;
	bool wrapped = cw_mapping_wraps_pages(job->buf);
	bool exact = !wrapped && cw_os_private_pages(job->live, job->pages, job->changed);
	int err;

	out->offset = 0;
	/* Nothing lies beneath wrapped memory, so any of its pages may have changed. */
	if (wrapped)
		cw_bits_fill(job->changed, 0, job->pages, true);
	if (exact && whole && job->history->base != job->buf->proxy)
		cw_mapping_punch_hidden(job->buf, job->changed);
	if (!job->last || mostly_changed(job))
		return flatten(job, &out->proxy);
	keep_changed_only(job);
	if (cw_bits_find(job->changed, 0, job->pages, true) == job->pages) {
		out->proxy = cw_proxy_get(job->last);
		out->offset = job->last_page * CW_PAGE;
		return 0;
	}
	if (!plan(job))
		return flatten(job, &out->proxy);
	err = make_version(job, &out->proxy);
	if (!err && whole)
		cw_history_append(job->history, cw_proxy_get(out->proxy));
	return err;
}

static int snapshot_private(cow_buf *buf, size_t offset, size_t size, struct cw_piece *out)
{
	struct cw_mapping *mapping = buf->mapping;
	size_t start = mapping->data + offset - mapping->start;
	struct job job = { .buf = buf, .pages = mapping->pages };
	int err = mapping->history ? 0 : cw_history_begin(buf);

	job.history = mapping->history;
	if (!job.history)
		return err;
	/* A fork has left this process holding nothing. */
	if (job.history->base && job.history->base->sort == CW_FOREIGN)
		cw_history_restart(job.history, NULL);
	/*
	 * A large part is shared as the whole, which the next snapshot can build on; unless the
	 * mapping is ceded, for then the rest may not be readable.
	 */
	if (size < buf->size / 2 || mapping->ceded) {
		job.first = start / CW_PAGE;
		job.pages = cw_div_up(start + size, CW_PAGE) - job.first;
	}
	if (job.pages == mapping->pages) {
		cw_reap_before(&cw_region_of(buf)->core, size / SLICE_FRACTION);
		cw_history_tidy(buf);
	}
	job.live = mapping->start + job.first * CW_PAGE;
	job.last = job.history->count ? cw_history_latest(job.history) : job.history->base;
	job.last_page = job.first +
			(job.history->count ? job.history->latest_page : job.history->base_page);
	job.changed = cw_os_calloc(cw_div_up(job.pages, 64), sizeof(uint64_t));
	if (!job.changed)
		return -ENOMEM;
	err = share_pages(&job, out);
	free(job.changed);
	if (!err && job.idle >= MAX(mapping->pages / IDLE_FRACTION, IDLE_MIN) && !mapping->ceded)
		cw_mapping_compact_if_alone(buf);
	out->offset += start - job.first * CW_PAGE;
	out->size = size;
	return err;
}

int cw_mapping_snapshot(cow_buf *buf, size_t offset, size_t size, struct cw_piece *out)
{
	struct cw_mapping *mapping = buf->mapping;
	int err = 0;

	if (size < CW_MAP_MIN)
		return cw_handle_copy(cw_region_of(buf), buf, offset, size, out);
	pthread_mutex_lock(&mapping->lock);
	if ((mapping->state == CW_MAPPED_PRIVATE && !mapping->ceded) || cw_mapping_wraps_pages(buf))
		err = snapshot_private(buf, offset, size, out);
	else if (mapping->state == CW_MAPPED_SHARED && size >= buf->size / SLICE_FRACTION &&
		 !cw_mapping_privatize_quickly(buf))
		*out = (struct cw_piece){ cw_proxy_get(buf->proxy), buf->offset + offset, size };
	else
		err = cw_handle_copy(cw_region_of(buf), buf, offset, size, out);
	pthread_mutex_unlock(&mapping->lock);
	return err;
}
