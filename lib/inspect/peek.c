/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Reading a buffer without holding it. What a name holds cannot change while the name holds it, so
 * whatever was read between two looks that find the same publication is right.
 */
#include <stdlib.h>
#include <string.h>

#include "inspect/inspect.h"
#include "os/memory.h"

int cw_unreadable(const struct cw_reader *reader, uint32_t index)
{
	return cw_fail(EUCLEAN, "region '%s': context %u is damaged, or has just gone",
		       reader->r->name, index);
}

bool cw_fetch_view(struct cw_reader *reader, const struct cw_context *context,
		   struct cw_view_record *view)
{
	return cw_fetch(reader, context, 0, sizeof(*view), view) && cw_view_fits(view, context);
}

static bool runs_are_sound(const struct cw_version *version, uint64_t size)
{
	uint64_t next = 0;

	if (version->chunk_count > CW_CHUNKS_MAX ||
	    size != sizeof(*version) + version->run_count * sizeof(struct cw_run))
		return false;
	for (uint32_t i = 0; i < version->run_count; i++) {
		const struct cw_run *run = &version->runs[i];

		if (run->page < next || !run->pages || run->chunk >= version->chunk_count)
			return false;
		next = (uint64_t)run->page + run->pages;
	}
	return next <= version->pages;
}

int cw_fetch_version(struct cw_reader *reader, const struct cw_context *context, uint32_t index,
		     struct cw_version **out)
{
	struct cw_version *version;

	if (context->size < sizeof(*version) || !cw_context_in_bounds(reader->r, context))
		return cw_unreadable(reader, index);
	version = cw_os_calloc(1, context->size);
	if (!version)
		return -ENOMEM;
	if (!cw_fetch(reader, context, 0, context->size, version) ||
	    !runs_are_sound(version, context->size)) {
		free(version);
		return cw_unreadable(reader, index);
	}
	*out = version;
	return 0;
}

struct cw_context cw_context_at(const struct cw_region *r, uint32_t index)
{
	return r->contexts[index < cw_table_top(r, CW_CONTEXTS) ? index : 0];
}

static int read_part(struct cw_reader *reader, uint32_t index, enum cw_kind kind, uint64_t at,
		     size_t size, char *to)
{
	struct cw_context context = cw_context_at(reader->r, index);

	if (context.kind != kind || !cw_fetch(reader, &context, at, size, to))
		return cw_unreadable(reader, index);
	return 0;
}

static int read_layers(struct cw_reader *reader, const struct cw_version *version, uint64_t at,
		       size_t size, char *to)
{
	const struct cw_run *run = cw_version_seek(version, at / CW_PAGE);
	int err = read_part(reader, version->base, CW_BUFFER, version->base_page * CW_PAGE + at,
			    size, to);

	for (; !err && run < version->runs + version->run_count; run++) {
		uint64_t start = run->page * CW_PAGE, from = MAX(start, at);
		uint64_t end = MIN(start + run->pages * CW_PAGE, at + size);

		if (from >= end)
			break;
		err = read_part(reader, version->chunks[run->chunk].context, CW_CHUNK,
				run->chunk_page * CW_PAGE + (from - start), end - from,
				to + (from - at));
	}
	return err;
}

int cw_read_value(struct cw_reader *reader, const char *name, uint32_t index, uint64_t offset,
		  size_t size, char *to)
{
	struct cw_context context = cw_context_at(reader->r, index);
	struct cw_view_record view = { .target = index };
	bool is_view = context.kind == CW_VIEW;
	struct cw_version *version = NULL;
	uint64_t whole;
	int err;

	if (context.kind == CW_QUEUE || context.kind == CW_COUNTS || context.kind == CW_TOPIC)
		return cw_fail(EPROTOTYPE, "region '%s': '%s' is not a buffer", reader->r->name,
			       name);
	if (is_view && !cw_fetch_view(reader, &context, &view))
		return cw_unreadable(reader, index);
	context = cw_context_at(reader->r, view.target);
	if (context.kind == CW_VERSION &&
	    (err = cw_fetch_version(reader, &context, view.target, &version)))
		return err;
	whole = version ? version->pages * CW_PAGE : context.size;
	if (!is_view)
		view.size = whole;
	if (view.offset > whole || view.size > whole - view.offset)
		err = cw_unreadable(reader, index);
	else if (offset > view.size || size > view.size - offset)
		err = cw_fail(ERANGE, "region '%s': '%s' has %zu bytes, and not %zu from %zu on",
			      reader->r->name, name, (size_t)view.size, size, (size_t)offset);
	else if (version)
		err = read_layers(reader, version, view.offset + offset, size, to);
	else
		err = read_part(reader, view.target, CW_BUFFER, view.offset + offset, size, to);
	free(version);
	return err;
}

/*
 * A publisher raises the version and then stores the value, so neither alone tells publications
 * apart. The value's index can come back, but not before the version has moved on, which is why the
 * version is read first and last.
 */
int cow_peek_bytes(cow_region *region, const char *name, uint64_t *stamp, size_t offset,
		   size_t size, void *to)
{
	struct cw_reader reader = { 0 };
	uint64_t version, found;
	uint32_t value;
	int err;

	if (!region || !name || !stamp || (size && !to))
		return cw_fail(EINVAL, "read a name: an argument is NULL");
	err = cw_reader_init(&reader, &region->core);
	if (err)
		return err;
	version = cw_name_version(reader.r, name);
	value = cw_name_value(reader.r, name);
	found = version << CW_CONTEXT_BITS | value;
	if (!value && !*stamp)
		return cw_name_missing(reader.r, name);
	if (!*stamp || *stamp == found)
		err = cw_read_value(&reader, name, value, offset, size, to);
	/* Keeps the loads below behind the reading of the bytes. */
	cw_fence(__ATOMIC_ACQUIRE);
	if ((*stamp && *stamp != found) || cw_name_value(reader.r, name) != value ||
	    cw_name_version(reader.r, name) != version)
		return cw_fail(ESTALE, "region '%s': '%s' changed while it was being read",
			       reader.r->name, name);
	if (!err)
		*stamp = found;
	return err;
}

/* What a name holds, as read without holding it. */
struct peek {
	uint64_t buffer_size, description_size;
	void *description; /* with room for @capacity */
	size_t capacity;
};

/* While observing. */
static int peek_once(struct cw_region *r, const char *name, struct peek *peek)
{
	uint32_t index = cw_name_value(r, name);
	struct cw_context context = r->contexts[index];
	struct cw_view_record view;

	if (!index)
		return cw_name_missing(r, name);
	peek->description_size = 0;
	peek->buffer_size = context.size;
	if (context.kind == CW_VERSION && context.size >= sizeof(struct cw_version) &&
	    cw_context_in_bounds(r, &context))
		peek->buffer_size = ((struct cw_version *)cw_bytes(r, &context))->pages * CW_PAGE;
	if (context.kind != CW_VIEW)
		return 0;
	if (!cw_view_read(r, &context, &view))
		return cw_damaged(r, index);
	peek->buffer_size = view.size;
	peek->description_size = view.description_size;
	if (view.description_size > peek->capacity)
		return -EMSGSIZE;
	if (view.description_size)
		memcpy(peek->description,
		       ((const struct cw_view_record *)cw_bytes(r, &context))->attached +
			       view.count,
		       view.description_size);
	return 0;
}

/* A region that never holds still gets an answer that may be torn, which callers check anyway. */
#define PEEK_TRIES 100

int cw_name_peek(cow_region *region, const char *name,
		 int (*each)(const void *description, size_t size, size_t buffer_size, void *arg),
		 void *arg)
{
	struct peek peek = { 0 };
	int err;

	err = name ? cw_begin_looking(region) : cw_fail(EINVAL, "describe a name: none was given");
	if (err)
		return err;
	cw_fork_unblock();
	for (int tries = 1;; tries++) {
		uint64_t token = cw_observe(&region->core);
		bool still;

		err = peek_once(&region->core, name, &peek);
		still = cw_observed(&region->core, token);
		if (err == -EMSGSIZE) {
			free(peek.description);
			peek.capacity = peek.description_size;
			peek.description = cw_os_calloc(1, peek.capacity);
			if (!peek.description)
				return -ENOMEM;
		} else if (still || tries >= PEEK_TRIES) {
			break;
		}
	}
	if (!err)
		err = each(peek.description, peek.description_size, peek.buffer_size, arg);
	free(peek.description);
	return err;
}
