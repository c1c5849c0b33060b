/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Making a checkpoint: placing its tensors and writing its directory, which labels bundles too. */
#include <stdlib.h>
#include <string.h>

#include "os/error.h"
#include "os/memory.h"
#include "tensor/tensor.h"

/* A cache line, and the widest vector. */
#define TENSOR_ALIGNMENT 64

struct plan {
	const struct cow_entry *entries;
	size_t count;
	const struct cow_metadata *metadata;
	size_t metadata_count;
	bool placed;	     /* the entries say where their tensors are */
	const size_t *items; /* for a bundle */
	size_t layouts_at, text_at, description_size, buffer_size;
};

/* Put @entry's tensor, dense, at the first aligned place from *@end on. */
static int place(const struct cow_entry *entry, size_t *end, struct cow_layout *out)
{
	int error =
		cow_layout_init(out, entry->layout.dtype, entry->layout.shape, entry->layout.ndim);

	if (error)
		return cw_explain(error, "tensor \"%s\"", entry->name);
	out->offset = cw_round_up(*end, TENSOR_ALIGNMENT);
	*end = out->offset + cw_layout_bytes(out);
	if (*end > INT64_MAX)
		return cw_fail(EOVERFLOW, "the tensors are over 2^63 - 1 bytes in all");
	return 0;
}

static int measure(struct plan *plan)
{
	size_t text = 1;

	plan->layouts_at = sizeof(struct cw_directory_head) +
			   plan->count * sizeof(struct cw_stored_entry) +
			   plan->metadata_count * sizeof(struct cw_stored_metadata);
	plan->text_at = plan->layouts_at;
	for (size_t i = 0; i < plan->count; i++) {
		struct cow_layout layout = plan->entries[i].layout;
		int error =
			plan->placed ? 0 : place(&plan->entries[i], &plan->buffer_size, &layout);

		if (error)
			return error;
		if (!plan->entries[i].name)
			return cw_null("a tensor's name");
		plan->text_at += cw_stored_layout_size(layout.ndim);
		text += strlen(plan->entries[i].name) + 1;
	}
	for (size_t i = 0; i < plan->metadata_count; i++) {
		const struct cow_metadata *pair = &plan->metadata[i];

		if (!pair->key || !pair->value)
			return cw_null("a key or value of the metadata");
		text += strlen(pair->key) + strlen(pair->value) + 2;
	}
	plan->description_size = plan->text_at + text;
	if (plan->description_size > UINT32_MAX)
		return cw_fail(EOVERFLOW, "names, shapes and metadata take %zu bytes, over 4 GiB",
			       plan->description_size);
	return 0;
}

struct ranked {
	const char *text;
	size_t index;
};

static int by_text(const void *a, const void *b)
{
	return strcmp(((const struct ranked *)a)->text, ((const struct ranked *)b)->text);
}

static int sort_distinct(struct ranked *ranked, size_t count, const char *what)
{
	qsort(ranked, count, sizeof(*ranked), by_text);
	for (size_t i = 1; i < count; i++) {
		if (!by_text(&ranked[i - 1], &ranked[i]))
			return cw_fail(EEXIST, "%s \"%s\" occurs twice", what, ranked[i].text);
	}
	return 0;
}

static int index_names(const struct plan *plan, struct cw_stored_entry *stored)
{
	struct ranked *ranked =
		cw_os_calloc(MAX(plan->count, plan->metadata_count), sizeof(*ranked));
	int error;

	if (!ranked)
		return -ENOMEM;
	for (size_t i = 0; i < plan->count; i++)
		ranked[i] = (struct ranked){ plan->entries[i].name, i };
	error = sort_distinct(ranked, plan->count, "tensor");
	for (size_t i = 0; i < plan->count; i++)
		stored[i].sorted = ranked[i].index;
	for (size_t i = 0; i < plan->metadata_count; i++)
		ranked[i].text = plan->metadata[i].key;
	if (!error)
		error = sort_distinct(ranked, plan->metadata_count, "metadata key");
	free(ranked);
	return error;
}

static uint32_t add_text(char *description, size_t *end, const char *text)
{
	size_t at = *end;

	*end = stpcpy(description + at, text) + 1 - description;
	return at;
}

/* Padding is zeroed, so that equal checkpoints have equal bytes. */
static int lay_out(const struct plan *plan, char *description, char *data)
{
	struct cw_directory_head *head = (void *)description;
	struct cw_stored_entry *entries = (void *)(head + 1);
	struct cw_stored_metadata *metadata = (void *)(entries + plan->count);
	size_t layout_at = plan->layouts_at, text_at = plan->text_at, end = 0;

	*head = (struct cw_directory_head){ { COW_KIND_CHECKPOINT, plan->count },
					    plan->metadata_count };
	for (size_t i = 0; i < plan->count; i++) {
		struct cow_layout layout = plan->entries[i].layout;
		size_t padding = end;
		int error = plan->placed ? 0 : place(&plan->entries[i], &end, &layout);

		if (error)
			return error;
		if (data)
			memset(data + padding, 0, layout.offset - padding);
		entries[i].item = plan->items ? plan->items[i] : 0;
		entries[i].name_at = add_text(description, &text_at, plan->entries[i].name);
		entries[i].layout_at = layout_at;
		cw_layout_store(description + layout_at, &layout);
		layout_at += cw_stored_layout_size(layout.ndim);
	}
	for (size_t i = 0; i < plan->metadata_count; i++) {
		metadata[i].key_at = add_text(description, &text_at, plan->metadata[i].key);
		metadata[i].value_at = add_text(description, &text_at, plan->metadata[i].value);
	}
	return 0;
}

int cow_checkpoint_alloc(cow_region *region, const struct cow_entry *entries, size_t count,
			 const struct cow_metadata *metadata, size_t metadata_count, unsigned flags,
			 cow_buf **out)
{
	struct plan plan = { entries, count, metadata, metadata_count };
	cow_buf *buf = NULL;
	char *description;
	void *data;
	int error = measure(&plan);

	if (error)
		return cw_explain(error, "make a checkpoint");
	description = cw_os_calloc(1, plan.description_size);
	if (!description)
		return -ENOMEM;
	error = index_names(&plan, (void *)(description + sizeof(struct cw_directory_head)));
	if (!error)
		error = cow_alloc(region, plan.buffer_size, flags, &buf);
	if (!error)
		error = cow_mutable_data(buf, &data);
	if (!error)
		error = lay_out(&plan, description, data);
	if (!error)
		error = cw_buf_describe(buf, description, plan.description_size, NULL, 0);
	free(description);
	return cw_hand_over(error, buf, out);
}

/* Give @buf a directory of placed tensors for a description. A bundle's head goes before it. */
static int set_directory(cow_buf *buf, struct plan *plan, cow_buf *const *attached, size_t count)
{
	struct cw_description_head head = { COW_KIND_BUNDLE, count };
	size_t start = plan->items ? sizeof(head) : 0;
	int error = measure(plan);
	char *description;

	if (error)
		return error;
	description = cw_os_calloc(1, start + plan->description_size);
	if (!description)
		return -ENOMEM;
	memcpy(description, &head, start);
	error = index_names(plan, (void *)(description + start + sizeof(struct cw_directory_head)));
	if (!error)
		error = lay_out(plan, description + start, NULL);
	if (!error)
		error = cw_buf_describe(buf, description, start + plan->description_size, attached,
					count);
	free(description);
	return error;
}

int cow_checkpoint_describe(cow_buf *buf, const struct cow_entry *entries, size_t count,
			    cow_buf *extra)
{
	struct plan plan = { entries, count, .placed = true };

	if (!buf || (count && !entries))
		return cw_null("describe a checkpoint: an argument");
	for (size_t i = 0; i < count; i++) {
		const struct cow_layout *layout = &entries[i].layout;
		int error = cw_layout_check(layout, cow_size(buf));

		if (!error && (!cow_layout_is_contiguous(layout) ||
			       ((uintptr_t)cow_data(buf) + layout->offset) % TENSOR_ALIGNMENT))
			error = cw_fail(EINVAL, "it is not dense and aligned to 64 bytes");
		if (error)
			return cw_explain(error, "describe a checkpoint: tensor %zu", i);
	}
	return set_directory(buf, &plan, &extra, !!extra);
}

int cow_bundle_label(cow_buf *bundle, const struct cow_entry *entries, const size_t *items,
		     size_t count)
{
	struct cw_parsed description = cw_parsed_of(bundle);
	struct plan plan = { entries, count, .placed = true, .items = items };
	const struct cw_description *attachments = cw_buf_description(bundle);
	int error = cw_expect_kind(&description, COW_KIND_BUNDLE);

	if (error)
		return error;
	if (!entries || !items)
		return cw_null("label a bundle: an argument");
	for (size_t i = 0; i < count; i++) {
		if (items[i] < attachments->count)
			error = cw_layout_check(&entries[i].layout,
						cow_size(attachments->attached[items[i]]));
		else
			error = cw_fail(ERANGE, "there is no item %zu in a bundle of %zu", items[i],
					attachments->count);
		if (error)
			return cw_explain(error, "label a bundle: tensor %zu", i);
	}
	return set_directory(bundle, &plan, attachments->attached, attachments->count);
}

static int describe_source(const char *name, const cow_buf *tensor, struct cow_entry *out)
{
	int error = cow_tensor_layout(tensor, &out->layout);

	out->name = name;
	if (!error && cow_ragged_levels(tensor))
		error = cw_fail(ENOTSUP, "a checkpoint has no room for its ragged offsets");
	return error ? cw_explain(error, "add tensor \"%s\"", name) : 0;
}

int cow_checkpoint_create(cow_region *region, const char *const *names, cow_buf *const *tensors,
			  size_t count, const struct cow_metadata *metadata, size_t metadata_count,
			  unsigned flags, cow_buf **out)
{
	struct cow_entry *sources = cw_os_calloc(count, sizeof(*sources)), placed;
	int error = sources ? 0 : -ENOMEM;
	cow_buf *buf = NULL;
	void *data;

	for (size_t i = 0; i < count && !error; i++)
		error = describe_source(names[i], tensors[i], &sources[i]);
	if (!error)
		error = cow_checkpoint_alloc(region, sources, count, metadata, metadata_count,
					     flags, &buf);
	if (!error)
		error = cow_mutable_data(buf, &data);
	for (size_t i = 0; i < count && !error; i++) {
		error = cow_checkpoint_entry(buf, i, &placed);
		if (!error)
			error = cw_layout_copy(data, &placed.layout, cow_data(tensors[i]),
					       &sources[i].layout, 1);
	}
	free(sources);
	return cw_hand_over(error, buf, out);
}

int cow_checkpoint_gather(cow_region *region, cow_buf *buf, cow_buf **out)
{
	cow_buf **tensors, *made = NULL;
	const char **names;
	size_t count;
	int error;

	if (cow_kind_of(buf) == COW_KIND_CHECKPOINT)
		return cow_clone(buf, out);
	error = cw_labels_count(buf, &count);
	if (error)
		return cw_explain(error, "gather a checkpoint");
	names = cw_os_calloc(count, sizeof(*names));
	tensors = cw_os_calloc(count, sizeof(cow_buf *));
	error = names && tensors ? 0 : -ENOMEM;
	for (size_t i = 0; i < count && !error; i++)
		error = cw_label_get(buf, i, &names[i], &tensors[i]);
	if (!error)
		error = cow_checkpoint_create(region, names, tensors, count, NULL, 0, 0, &made);
	for (size_t i = 0; tensors && i < count; i++)
		cow_release(tensors[i]);
	free(tensors);
	free(names);
	return cw_hand_over(error, made, out);
}
