/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A copy of a name's whole value, for a process that may only read the region and so can hold
 * nothing. As in peek.c, it is right if the name has the same publication afterwards.
 */
#include <stdlib.h>

#include "inspect/inspect.h"
#include "os/memory.h"

#define TRIES 100
#define PAUSE_MS 10

struct extraction {
	struct cw_reader reader;
	const char *name;
	cow_region *into;
	uint64_t version;
	uint32_t value;
};

static bool still_published(const struct extraction *job)
{
	uint64_t version;

	/* Keeps the loads below behind the reading of the bytes. */
	cw_fence(__ATOMIC_ACQUIRE);
	return cw_name_publication(job->reader.r, job->name, &version) == job->value &&
	       version == job->version;
}

static int extract(struct extraction *job, uint32_t index, unsigned depth, cow_buf **out);

static int describe(struct extraction *job, const struct cw_context *context,
		    const struct cw_view_record *view, unsigned depth, cow_buf *buf)
{
	size_t size = context->size - sizeof(*view), done = 0;
	uint32_t *record = cw_os_calloc(1, size);
	cow_buf **parts = cw_os_calloc(view->count, sizeof(void *));
	int err = record && parts ? 0 : -ENOMEM;

	if (!err && !cw_fetch(&job->reader, context, sizeof(*view), size, record))
		err = cw_unreadable(&job->reader, view->target);
	while (!err && done < view->count &&
	       !(err = extract(job, record[done], depth + 1, &parts[done])))
		done++;
	if (!err)
		err = cw_buf_describe(buf, record + done, view->description_size, parts, done);
	while (done)
		cow_release(parts[--done]);
	free(parts);
	free(record);
	return err;
}

static int extract(struct extraction *job, uint32_t index, unsigned depth, cow_buf **out)
{
	struct cw_context context = cw_context_at(job->reader.r, index);
	struct cw_view_record view = { .size = context.size };
	struct cw_version version;
	void *data;
	int err = cw_read_value(&job->reader, job->name, index, 0, 0, NULL);

	if (err)
		return err;
	if (depth > CW_DESCRIPTION_DEPTH_MAX ||
	    (context.kind == CW_VIEW && !cw_fetch_view(&job->reader, &context, &view)))
		return cw_unreadable(&job->reader, index);
	if (context.kind == CW_VERSION) {
		if (!cw_fetch(&job->reader, &context, 0, sizeof(version), &version))
			return cw_unreadable(&job->reader, index);
		view.size = version.pages * CW_PAGE;
	}
	/* Before a size that may be nonsense is acted on. */
	if (!still_published(job))
		return -ESTALE;
	err = cow_alloc(job->into, view.size, 0, out);
	if (err)
		return err;
	if (!(err = cow_mutable_data(*out, &data)))
		err = cw_read_value(&job->reader, job->name, index, 0, view.size, data);
	if (!err && context.kind == CW_VIEW)
		err = describe(job, &context, &view, depth, *out);
	if (err)
		cow_release(*out);
	return err;
}

static int await_newer(struct extraction *job, uint64_t version, uint64_t deadline)
{
	for (;;) {
		int err = cw_reader_init(&job->reader, job->reader.r);

		if (err)
			return err;
		job->value = cw_name_publication(job->reader.r, job->name, &job->version);
		if (job->value && job->version > version)
			return 0;
		/* Nobody wakes a reader, which cannot say that it sleeps. */
		err = cw_os_futex_wait(&(uint32_t){ 0 }, 0, PAUSE_MS, deadline);
		if (err)
			return cw_fail(-err, "region '%s': %s waiting for '%s'",
				       job->reader.r->name,
				       err == -EINTR ? "interrupted" : "timed out", job->name);
	}
}

int cow_peek_copy(cow_region *region, const char *name, uint64_t *version, int timeout_ms,
		  cow_region *into, cow_buf **out)
{
	struct extraction job = { .name = name, .into = into };
	uint64_t deadline = cw_os_deadline(timeout_ms);

	if (!region || !name || !version || !into || !out)
		return cw_fail(EINVAL, "copy a name's value: an argument is NULL");
	job.reader.r = &region->core;
	for (int tries = 0; tries < TRIES; tries++) {
		int err = await_newer(&job, *version, deadline);
		cow_buf *buf = NULL;

		if (err)
			return err;
		err = extract(&job, job.value, 0, &buf);
		if (still_published(&job)) {
			if (err)
				return err;
			*version = job.version;
			*out = buf;
			return 0;
		}
		if (!err)
			cow_release(buf);
	}
	return cw_fail(ESTALE, "region '%s': '%s' is published anew faster than it can be copied",
		       region->core.name, name);
}
