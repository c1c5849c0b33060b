/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reading the directory of a checkpoint or a bundle. Each call checks what it reads, and no more.
 */
#include <string.h>

#include "inspect/inspect.h"
#include "os/error.h"
#include "os/util.h"
#include "tensor/tensor.h"

struct directory {
	struct cw_parsed description;
	size_t count, metadata_count;
	const struct cw_stored_entry *entries;
	const struct cw_stored_metadata *metadata;
	bool of_bundle;
};

static bool has_labels(const struct cw_parsed *description)
{
	return description->head.kind == COW_KIND_BUNDLE &&
	       description->size > sizeof(description->head);
}

static int damaged(const char *cause)
{
	return cw_fail(EUCLEAN, "damaged checkpoint directory: %s", cause);
}

static int open_directory(struct cw_parsed description, struct directory *out)
{
	const struct cw_directory_head *head = (const void *)description.bytes;
	int error = cw_expect_kind(&description, COW_KIND_CHECKPOINT);

	if (has_labels(&description))
		return cw_fail(EPROTOTYPE, "the buffer is a bundle of tensors that lie apart: "
					   "cow_checkpoint_gather() makes a checkpoint of them");
	if (error)
		return error;
	if (description.size <= sizeof(*head) || description.bytes[description.size - 1])
		return damaged("it is cut short");
	*out = (struct directory){ description, description.head.count, head->metadata_count };
	if (out->count * sizeof(*out->entries) + out->metadata_count * sizeof(*out->metadata) >
	    description.size - sizeof(*head))
		return damaged("its tables do not fit");
	out->entries = (const void *)(head + 1);
	out->metadata = (const void *)(out->entries + out->count);
	return 0;
}

/* A label's layout is checked against its item when that is used. */
static int open_any_directory(struct cw_parsed description, struct directory *out)
{
	size_t start = sizeof(description.head);
	int error;

	if (!has_labels(&description))
		return open_directory(description, out);
	error = open_directory(
		cw_parsed(description.bytes + start, description.size - start, SIZE_MAX), out);
	out->of_bundle = true;
	return error;
}

static int read_text(const struct directory *directory, size_t at, const char **out)
{
	if (at >= directory->description.size)
		return damaged("text lies outside it");
	*out = directory->description.bytes + at;
	return 0;
}

static int read_entry(const struct directory *directory, size_t index, struct cow_entry *out)
{
	const struct cw_stored_entry *stored = &directory->entries[index];
	struct cow_entry entry;
	int error = read_text(directory, stored->name_at, &entry.name);

	if (!error)
		error = cw_layout_load(&directory->description, stored->layout_at, &entry.layout);
	if (error)
		return error;
	if (!directory->of_bundle && !cow_layout_is_contiguous(&entry.layout))
		return damaged("a tensor is not dense");
	*out = entry;
	return 0;
}

size_t cow_checkpoint_count(const cow_buf *checkpoint)
{
	struct cw_parsed description = cw_parsed_of(checkpoint);

	if (description.head.kind != COW_KIND_CHECKPOINT)
		return 0;
	/* Callers size their memory by it. If it is too large, reading any entry says so. */
	return MIN(description.head.count, description.size);
}

int cow_checkpoint_entry(const cow_buf *checkpoint, size_t index, struct cow_entry *out)
{
	struct directory directory;
	int error = open_directory(cw_parsed_of(checkpoint), &directory);

	if (error)
		return error;
	if (index >= directory.count)
		return cw_fail(ERANGE, "there is no tensor %zu in a checkpoint of %zu", index,
			       directory.count);
	return read_entry(&directory, index, out);
}

static int find(const struct directory *directory, const char *name, size_t *out)
{
	if (!name)
		return cw_null("find a tensor: the name");
	for (size_t low = 0, high = directory->count; low < high;) {
		size_t middle = (low + high) / 2, index = directory->entries[middle].sorted;
		const char *text;
		int order;

		if (index >= directory->count)
			return damaged("its index points outside it");
		if (read_text(directory, directory->entries[index].name_at, &text))
			return -EUCLEAN;
		order = strcmp(name, text);
		if (!order) {
			*out = index;
			return 0;
		}
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return cw_fail(ENOENT, "the checkpoint has no tensor \"%s\"", name);
}

int cow_checkpoint_find(const cow_buf *checkpoint, const char *name, struct cow_entry *out)
{
	struct directory directory;
	size_t index;
	int error = open_directory(cw_parsed_of(checkpoint), &directory);

	if (!error)
		error = find(&directory, name, &index);
	return error ? error : read_entry(&directory, index, out);
}

int cw_labels_count(const cow_buf *bundle, size_t *out)
{
	struct directory directory;
	int error = open_any_directory(cw_parsed_of(bundle), &directory);

	if (!error)
		*out = directory.count;
	return error;
}

int cw_label_get(const cow_buf *bundle, size_t index, const char **name, cow_buf **out)
{
	struct directory directory;
	struct cow_entry entry;
	cow_buf *item;
	int error = open_any_directory(cw_parsed_of(bundle), &directory);

	if (error || (error = read_entry(&directory, index, &entry)) ||
	    (error = cow_bundle_get(bundle, directory.entries[index].item, &item)))
		return error;
	*name = entry.name;
	error = cow_tensor_describe(item, &entry.layout);
	if (!error)
		error = cw_tensor_view(item, &entry.layout, false, out);
	cow_release(item);
	return error;
}

int cow_checkpoint_get(cow_buf *checkpoint, const char *name, cow_buf **out)
{
	struct directory directory;
	struct cow_entry entry;
	size_t index;
	int error = open_any_directory(cw_parsed_of(checkpoint), &directory);

	if (error || (error = find(&directory, name, &index)))
		return error;
	if (directory.of_bundle)
		return cw_label_get(checkpoint, index, &name, out);
	error = read_entry(&directory, index, &entry);
	return error ? error : cw_tensor_view(checkpoint, &entry.layout, false, out);
}

int cow_checkpoint_extra(const cow_buf *checkpoint, cow_buf **out)
{
	struct cw_parsed description = cw_parsed_of(checkpoint);
	int error = cw_expect_kind(&description, COW_KIND_CHECKPOINT);

	if (error)
		return error;
	if (!cw_buf_description(checkpoint)->count)
		return cw_fail(ENOENT, "the checkpoint has no extra buffer");
	return cow_clone(cw_buf_description(checkpoint)->attached[0], out);
}

int cow_checkpoint_metadata(const cow_buf *checkpoint, size_t index, struct cow_metadata *out)
{
	struct directory directory;
	struct cow_metadata pair;
	int error = open_directory(cw_parsed_of(checkpoint), &directory);

	if (error)
		return error;
	if (index >= directory.metadata_count)
		return cw_fail(ERANGE, "there is no pair %zu in metadata of %zu", index,
			       directory.metadata_count);
	if (read_text(&directory, directory.metadata[index].key_at, &pair.key) ||
	    read_text(&directory, directory.metadata[index].value_at, &pair.value))
		return -EUCLEAN;
	*out = pair;
	return 0;
}

struct peek {
	struct cow_summary summary;
	int (*each)(const struct cow_entry *entry, void *arg);
	void *arg;
};

static int summarize(const void *bytes, size_t size, size_t buffer_size, void *arg)
{
	struct cw_parsed description = cw_parsed(bytes, size, buffer_size);
	struct directory directory;
	struct peek *peek = arg;
	struct cow_entry entry;
	int error;

	peek->summary =
		(struct cow_summary){ description.head.kind, buffer_size, description.head.count };
	if (description.head.kind == COW_KIND_TENSOR)
		return cw_layout_load(&description, sizeof(description.head),
				      &peek->summary.layout);
	if (description.head.kind != COW_KIND_CHECKPOINT && !has_labels(&description))
		return 0;
	error = open_any_directory(description, &directory);
	for (size_t i = 0; peek->each && !error && i < directory.count; i++) {
		error = read_entry(&directory, i, &entry);
		if (directory.of_bundle)
			entry.layout.offset = INT64_MAX;
		if (!error)
			error = peek->each(&entry, peek->arg);
	}
	return error;
}

int cow_peek(cow_region *region, const char *name, struct cow_summary *out,
	     int (*each)(const struct cow_entry *entry, void *arg), void *arg)
{
	struct peek peek = { .each = each, .arg = arg };
	int error = cw_name_peek(region, name, summarize, &peek);

	if (!error)
		*out = peek.summary;
	return error;
}
