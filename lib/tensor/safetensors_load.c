/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Loading safetensors. All headers are checked before any memory is taken; then each tensor is read
 * straight to its place in the checkpoint. One shard is open at a time, however many there are.
 */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/error.h"
#include "tensor/array.h"
#include "tensor/safetensors.h"

#define UTF8_MARK "\xef\xbb\xbf"

struct shard {
	const char *name; /* as the index has it; NULL for a file on its own */
	struct stat status;
	struct cw_safetensors file;
};

struct loading {
	const char *path;
	const struct cw_input *input;
	struct cw_job *job;
	json_t *index, *weight_map;
	json_t *metadata;	 /* of all the files; the first to have a key decides */
	struct cw_array shards;	 /* of struct shard */
	struct cw_array entries; /* of struct cow_entry, shard after shard */
};

static int in_shard(const struct shard *shard, int error)
{
	if (error && shard->name)
		return cw_explain(error, "shard %s", shard->name);
	return error;
}

/* Beside the index as it was named: in a download cache both are links into a store of blobs. */
static int open_shard(const struct loading *loading, const struct shard *shard,
		      struct cw_input *out)
{
	int folder = cw_folder_length(loading->path);
	char path[PATH_MAX];

	if (!shard->name) {
		*out = *loading->input;
		return 0;
	}
	if (snprintf(path, sizeof(path), "%.*s%s", folder, loading->path, shard->name) >= PATH_MAX)
		return cw_fail(ENAMETOOLONG, "its path is too long");
	if (shard->name[0] == '/' || !strncmp(shard->name, "../", 3) || strstr(shard->name, "/../"))
		return cw_fail(EBADMSG, "it is outside the index's folder");
	if (cw_ends_with(shard->name, ".bin"))
		return cw_fail(EBADMSG, "it is a pickle by its name: convert it to safetensors");
	return cw_input_open(path, out);
}

static void close_shard(const struct shard *shard, const struct cw_input *input)
{
	if (shard->name)
		close(input->fd);
}

static int add_metadata(struct loading *loading, json_t *metadata)
{
	const char *key;
	json_t *value;

	json_object_foreach(metadata, key, value)
	{
		if (json_is_string(value) && !json_object_get(loading->metadata, key) &&
		    json_object_set_nocheck(loading->metadata, key, value))
			return cw_fail(ENOMEM, "out of memory");
	}
	return 0;
}

static int check_listed(const struct loading *loading, const struct shard *shard)
{
	for (size_t i = 0; shard->name && i < shard->file.count; i++) {
		const char *name = shard->file.entries[i].name;
		const char *home = json_string_value(json_object_get(loading->weight_map, name));

		if (!home || strcmp(home, shard->name) != 0)
			return cw_fail(EBADMSG, "it has tensor \"%s\", which the index puts in %s",
				       name, home ? home : "no shard");
	}
	return 0;
}

/* A shard can be any of the things that a file on its own is mistaken for. */
static int parse_shard(const struct cw_input *input, struct shard *shard)
{
	static const char *const others[] = { [CW_FILE_NPY] = "a .npy file",
					      [CW_FILE_NPZ] = "a zip archive",
					      [CW_FILE_GGUF] = "a GGUF file",
					      [CW_FILE_INDEX] = "JSON" };
	enum cw_file_format format;
	int error = cw_recognize(input, &format);

	if (!error && format != CW_FILE_SAFETENSORS)
		return cw_fail(EBADMSG, "it is %s, and a shard has to be a safetensors file",
			       others[format]);
	return error ? error : cw_safetensors_parse(input, &shard->file);
}

static int add_shard(struct loading *loading, const char *name, const struct shard **out)
{
	struct shard *shard = &(struct shard){ .name = name };
	struct cw_input input;
	int error = cw_array_append(&loading->shards, shard, sizeof(*shard));

	if (!error)
		error = open_shard(loading, shard, &input);
	if (error)
		return in_shard(shard, error);
	*out = shard = (struct shard *)((char *)loading->shards.data + loading->shards.size) - 1;
	shard->status = input.status;
	error = parse_shard(&input, shard);
	close_shard(shard, &input);
	if (!error)
		error = check_listed(loading, shard);
	if (!error)
		error = cw_array_append(&loading->entries, shard->file.entries,
					shard->file.count * sizeof(struct cow_entry));
	if (!error)
		error = add_metadata(loading,
				     json_object_get(shard->file.header, CW_SAFETENSORS_METADATA));
	return in_shard(shard, error);
}

/* Add the shard that is said to have @tensor, unless @headers, by shard, knows it already. */
static int follow(struct loading *loading, json_t *headers, const char *tensor, const char *home)
{
	const struct shard *shard;
	int error;

	if (!home)
		return cw_fail(EBADMSG, "its weight_map has no file name for \"%s\"", tensor);
	if (!json_object_get(headers, home)) {
		error = add_shard(loading, home, &shard);
		if (error)
			return error;
		if (json_object_set(headers, home, shard->file.header))
			return cw_fail(ENOMEM, "out of memory");
	}
	if (!json_object_get(json_object_get(headers, home), tensor))
		return cw_fail(EBADMSG, "shard %s: it lacks tensor \"%s\"", home, tensor);
	return 0;
}

static int add_index(struct loading *loading)
{
	const struct cw_input *input = loading->input;
	char start[sizeof(UTF8_MARK)] = "";
	json_t *home, *headers;
	const char *tensor;
	size_t skip;
	int error = cw_input_read(input, 0, start, sizeof(start) - 1);

	skip = strcmp(start, UTF8_MARK) ? 0 : strlen(UTF8_MARK);
	if (!error)
		error = cw_json_read(input, skip, input->status.st_size - skip, "the index",
				     &loading->index);
	if (error)
		return error;
	loading->weight_map = json_object_get(loading->index, "weight_map");
	if (!json_is_object(loading->weight_map))
		return cw_fail(EBADMSG, "it is JSON, but no index of shards: it has no weight_map");
	headers = json_object();
	json_object_foreach(loading->weight_map, tensor, home)
	{
		error = follow(loading, headers, tensor, json_string_value(home));
		if (error)
			break;
	}
	json_decref(headers);
	return error ? error : add_metadata(loading, json_object_get(loading->index, "metadata"));
}

static int allocate(cow_region *region, const struct loading *loading, cow_buf **out)
{
	const struct cow_entry *entries = loading->entries.data;
	size_t count = loading->entries.size / sizeof(*entries);
	struct cw_array pairs = { 0 };
	const char *key;
	json_t *value;
	int error = 0;

	json_object_foreach(loading->metadata, key, value)
	{
		struct cow_metadata pair = { key, json_string_value(value) };

		error = error ? error : cw_array_append(&pairs, &pair, sizeof(pair));
	}
	if (!error)
		error = cw_load_begin_checkpoint(region, entries, count, pairs.data,
						 pairs.size / sizeof(struct cow_metadata),
						 loading->job, out);
	free(pairs.data);
	return error;
}

/* The shard's tensors are those of @checkpoint from @first on. */
static int read_shard(const struct loading *loading, const struct shard *shard, cow_buf *checkpoint,
		      size_t first)
{
	struct cw_input input;
	int error = open_shard(loading, shard, &input);

	if (error)
		return error;
	for (size_t i = 0; i < shard->file.count && !error; i++)
		error = cw_load_fill(checkpoint, first + i, &input,
				     &(struct cw_file_tensor){ shard->file.entries[i].layout },
				     loading->job);
	if (!error)
		error = cw_input_unchanged(&input, &shard->status);
	close_shard(shard, &input);
	return error;
}

static bool is_replaced(const char *path, const struct cw_input *index)
{
	struct stat now;

	return stat(path, &now) || !cw_same_version(&now, &index->status);
}

int cw_safetensors_load(cow_region *region, const char *path, const struct cw_input *input,
			bool is_index, struct cw_job *job, cow_buf **out)
{
	struct loading loading = { path, input, job, .metadata = json_object() };
	const struct shard *only;
	struct shard *shards;
	cow_buf *buf = NULL;
	size_t first = 0;
	int error = is_index ? add_index(&loading) : add_shard(&loading, NULL, &only);

	if (!error)
		error = allocate(region, &loading, &buf);
	shards = loading.shards.data;
	for (size_t i = 0; i < loading.shards.size / sizeof(*shards); i++) {
		if (!error)
			error = in_shard(&shards[i], read_shard(&loading, &shards[i], buf, first));
		first += shards[i].file.count;
		cw_safetensors_free(&shards[i].file);
	}
	/* A save replaces the index before any shard, so they were its own if it is still there. */
	if (is_index && !job->stopped && is_replaced(path, input)) {
		job->replaced = true;
		error = cw_fail(EBADMSG, "it changed while it was being read");
	}
	free(shards);
	free(loading.entries.data);
	json_decref(loading.metadata);
	json_decref(loading.index);
	return cw_hand_over(error, buf, out);
}
