/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Saving safetensors, as one file or as shards with an index. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/error.h"
#include "os/memory.h"
#include "tensor/safetensors.h"

/* As Hugging Face's libraries choose. */
#define DEFAULT_SHARD_SIZE 5000000000

/* Tensors go in order of falling element size, so that each is aligned with no gap before it. */
#define WIDEST_ELEMENT 8

/* Takes @value. It and @key are the caller's own text, which JSON needs to be UTF-8. */
static int set(json_t *object, const char *key, json_t *value)
{
	if (json_object_set_new(object, key, value))
		return cw_fail(ENOTSUP, "\"%s\" or its value is not UTF-8, or memory ran out", key);
	return 0;
}

static int add_metadata(json_t *header, const cow_buf *buf)
{
	struct cow_metadata pair;
	json_t *metadata = NULL;

	if (cow_kind_of(buf) != COW_KIND_CHECKPOINT)
		return 0;
	for (size_t i = 0;; i++) {
		int error = cow_checkpoint_metadata(buf, i, &pair);

		if (error == -ERANGE)
			return 0;
		if (!error && !i) {
			metadata = json_object();
			error = set(header, CW_SAFETENSORS_METADATA, metadata);
		}
		if (!error)
			error = set(metadata, pair.key, json_string(pair.value));
		if (error)
			return error;
	}
}

static int add_tensor(json_t *header, const struct cow_entry *entry, json_int_t *end)
{
	json_t *shape = json_array();
	json_int_t begin = *end;

	*end += cw_layout_bytes(&entry->layout);
	for (int i = 0; i < entry->layout.ndim; i++) {
		if (json_array_append_new(shape, json_integer(entry->layout.shape[i]))) {
			json_decref(shape);
			return cw_fail(ENOMEM, "out of memory");
		}
	}
	return set(header, entry->name,
		   json_pack("{s:s, s:o, s:[II]}", "dtype",
			     cw_safetensors_dtype(entry->layout.dtype), "shape", shape,
			     "data_offsets", begin, *end));
}

static int check_entry(const struct cow_entry *entry)
{
	if (!cw_safetensors_dtype(entry->layout.dtype))
		return cw_fail(ENOTSUP, "tensor \"%s\": safetensors has no %s; save it as .npy",
			       entry->name, cow_dtype_name(entry->layout.dtype));
	if (!strcmp(entry->name, CW_SAFETENSORS_METADATA))
		return cw_fail(ENOTSUP, "safetensors reserves the name \"%s\"", entry->name);
	return 0;
}

static int build_header(json_t *header, const struct cw_contents *contents)
{
	json_int_t end = 0;
	int error = add_metadata(header, contents->buf);

	for (size_t i = 0; i < contents->count && !error; i++)
		error = check_entry(&contents->entries[i]);
	for (size_t width = WIDEST_ELEMENT; width; width /= 2) {
		for (size_t i = 0; i < contents->count && !error; i++) {
			if (cow_dtype_size(contents->entries[i].layout.dtype) == width)
				error = add_tensor(header, &contents->entries[i], &end);
		}
	}
	return error;
}

static int write_header(struct cw_output *output, const json_t *header)
{
	size_t size = json_dumpb(header, NULL, 0, JSON_COMPACT);
	uint64_t length = cw_round_up(size, WIDEST_ELEMENT);
	char *bytes;
	int error;

	if (length > CW_SAFETENSORS_HEADER_MAX)
		return cw_fail(ENOTSUP, "its header would have %zu bytes, over the limit of 100 MB",
			       size);
	bytes = cw_os_calloc(1, sizeof(length) + length);
	if (!bytes)
		return -ENOMEM;
	memset(mempcpy(bytes, &length, sizeof(length)), ' ', length);
	if (size && json_dumpb(header, bytes + sizeof(length), size, JSON_COMPACT) == size)
		error = cw_output_write(output, bytes, sizeof(length) + length);
	else
		error = cw_fail(ENOMEM, "out of memory");
	free(bytes);
	return error;
}

int cw_safetensors_write(struct cw_output *output, const struct cw_contents *contents,
			 struct cw_job *job)
{
	json_t *header = json_object();
	int error = build_header(header, contents);

	if (!error)
		error = write_header(output, header);
	json_decref(header);
	for (size_t width = WIDEST_ELEMENT; width; width /= 2) {
		for (size_t i = 0; i < contents->count && !error; i++) {
			const struct cow_layout *layout = &contents->entries[i].layout;

			if (cow_dtype_size(layout->dtype) == width)
				error = cw_output_write_tensor(output, cow_data(contents->buf),
							       layout, job);
		}
	}
	return error;
}

/* The shard after @previous: as many whole tensors as fit @limit, and at least one. */
static struct cw_contents next_shard(const struct cw_contents *all, struct cw_contents previous,
				     uint64_t limit)
{
	struct cw_contents shard = { all->buf, previous.entries + previous.count };
	uint64_t size = 0;

	for (; shard.entries + shard.count < all->entries + all->count; shard.count++) {
		size += cw_layout_bytes(&shard.entries[shard.count].layout);
		if (size > limit && shard.count)
			break;
	}
	return shard;
}

/* model.safetensors.index.json has shards such as model-00001-of-00003.safetensors. */
static int name_shard(char *out, const char *index, size_t number, size_t count)
{
	static const char *const endings[] = { ".safetensors.index.json", ".index.json", ".json" };
	size_t i = 0;

	while (i + 1 < CW_COUNT(endings) && !cw_ends_with(index, endings[i]))
		i++;
	if (snprintf(out, PATH_MAX, "%.*s-%05zu-of-%05zu.safetensors",
		     (int)(strlen(index) - strlen(endings[i])), index, number, count) >= PATH_MAX)
		return cw_fail(ENAMETOOLONG, "the shards' paths would be too long");
	return 0;
}

static int write_shard(struct cw_output *output, const char *path, const struct cw_contents *shard,
		       json_t *weight_map, struct cw_job *job)
{
	int error = cw_output_open(path, output);

	for (size_t i = 0; i < shard->count && !error; i++)
		error = set(weight_map, shard->entries[i].name, json_string(basename(path)));
	if (!error)
		error = cw_safetensors_write(output, shard, job);
	if (!error)
		error = cw_output_finish(output);
	return error ? cw_explain(error, "shard %s", basename(path)) : 0;
}

static int write_index(struct cw_output *output, json_t *weight_map, uint64_t total)
{
	json_t *index = json_pack("{s:{s:I}, s:O}", "metadata", "total_size", (json_int_t)total,
				  "weight_map", weight_map);
	char *text = json_dumps(index, JSON_INDENT(2));
	int error = text ? cw_output_write(output, text, strlen(text)) :
			   cw_fail(ENOMEM, "out of memory");

	free(text);
	json_decref(index);
	if (!error)
		error = cw_output_write(output, "\n", 1);
	return error ? error : cw_output_finish(output);
}

int cw_safetensors_write_shards(struct cw_output *output, const char *path,
				const struct cw_contents *contents, struct cw_job *job)
{
	uint64_t limit = job->options.shard_size ? job->options.shard_size : DEFAULT_SHARD_SIZE;
	struct cw_contents start = { contents->buf, contents->entries }, shard = start;
	size_t count = 0, opened = 0;
	struct cw_output *outputs;
	char shard_path[PATH_MAX];
	json_t *weight_map;
	int error = 0;

	while ((shard = next_shard(contents, shard, limit)).count)
		count++;
	if (!count)
		return cw_fail(ENOTSUP, "there are no tensors to put in shards");
	outputs = cw_os_calloc(count, sizeof(*outputs));
	if (!outputs)
		return -ENOMEM;
	weight_map = json_object();
	for (shard = start; opened < count && !error;) {
		shard = next_shard(contents, shard, limit);
		error = name_shard(shard_path, path, opened + 1, count);
		if (!error)
			error = write_shard(&outputs[opened++], shard_path, &shard, weight_map,
					    job);
	}
	if (!error)
		error = write_index(output, weight_map, job->total);
	for (size_t i = 0; i < opened; i++) {
		if (!error)
			error = cw_output_commit(&outputs[i]);
		cw_output_close(&outputs[i]);
	}
	json_decref(weight_map);
	free(outputs);
	return error;
}
