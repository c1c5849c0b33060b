/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Choosing the format: by its contents to load a file, and by its name to save one. */
#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "os/error.h"
#include "os/memory.h"
#include "tensor/gguf.h"
#include "tensor/npy.h"
#include "tensor/safetensors.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the formats are little-endian");

/* A save replaces the index twice, so these outlast three that overlap a load. */
#define LOAD_ATTEMPTS 8

bool cw_ends_with(const char *text, const char *ending)
{
	return strlen(text) >= strlen(ending) &&
	       !strcasecmp(text + strlen(text) - strlen(ending), ending);
}

/* Five digits or more, as all who write shards give. */
static bool take_number(const char **at, const char *before, unsigned *out)
{
	size_t digits;

	if (strncmp(*at, before, strlen(before)) != 0)
		return false;
	*at += strlen(before);
	digits = strspn(*at, "0123456789");
	*out = strtoul(*at, NULL, 10);
	*at += digits;
	return digits >= 5 && digits <= 9;
}

bool cw_parse_shard_name(const char *name, struct cw_shard_name *out)
{
	for (int i = strlen(name); i-- > cw_folder_length(name);) {
		out->stem_length = i;
		out->rest = name + i;
		if (take_number(&out->rest, "-", &out->number) &&
		    take_number(&out->rest, "-of-", &out->count) && *out->rest == '.')
			return true;
	}
	return false;
}

static int load(cow_region *region, const char *path, struct cw_job *job, cow_buf **out)
{
	struct cw_input input;
	enum cw_file_format format;
	int error = cw_input_open(path, &input);

	if (error)
		return error;
	error = cw_recognize(&input, &format);
	if (!error && format == CW_FILE_NPY)
		error = cw_npy_load(region, &input, job, out);
	else if (!error && format == CW_FILE_NPZ)
		error = cw_npz_load(region, &input, job, out);
	else if (!error && format == CW_FILE_GGUF)
		error = cw_gguf_load(region, path, &input, job, out);
	else if (!error)
		error = cw_safetensors_load(region, path, &input, format == CW_FILE_INDEX, job,
					    out);
	close(input.fd);
	return error;
}

/* One of several is no checkpoint. It lies there without an index until a first save is done. */
static bool is_part(const char *name)
{
	struct cw_shard_name shard;

	return cw_parse_shard_name(name, &shard) && shard.count > 1 && !cw_ends_with(name, ".json");
}

/* Put the path of the folder's one index, or else of its one safetensors file, in @out. */
static int find_in_folder(DIR *folder, const char *path, char *out)
{
	static const char *const endings[] = { ".safetensors.index.json", ".safetensors" };
	const struct dirent *entry;
	bool parts = false;

	for (size_t i = 0; i < CW_COUNT(endings); i++) {
		int found = 0, length = 0;

		for (rewinddir(folder); (entry = readdir(folder));) {
			if (entry->d_name[0] == '.' || !cw_ends_with(entry->d_name, endings[i]))
				continue;
			if (is_part(entry->d_name))
				parts = true;
			else if (!found++)
				length = snprintf(out, PATH_MAX, "%s/%s", path, entry->d_name);
		}
		if (found > 1)
			return cw_fail(EISDIR, "the folder has %d *%s files: name one", found,
				       endings[i]);
		if (found)
			return length < PATH_MAX ? 0 :
						   cw_fail(ENAMETOOLONG, "the path is too long");
	}
	return cw_fail(EISDIR, "the folder has %s",
		       parts ? "shards, and no index of them" : "no safetensors file");
}

static struct cw_job start_job(const struct cow_file_options *options)
{
	return (struct cw_job){ options ? *options : (struct cow_file_options){ 0 } };
}

static int load_path(cow_region *region, const char *path, struct cw_job *job, cow_buf **out)
{
	DIR *folder = opendir(path);
	char found[PATH_MAX];
	enum cow_dtype dtype = job->options.float_dtype;
	int error = 0;

	if (folder) {
		error = find_in_folder(folder, path, found);
		closedir(folder);
		path = error ? path : found;
	}
	if (!error && dtype && !cw_is_convertible(dtype))
		error = cw_fail(
			ENOTSUP,
			"it can be converted only to float16, bfloat16, float32 or float64");
	for (int attempt = 1; !error; attempt++) {
		error = load(region, path, job, out);
		job->differs &= !job->replaced;
		if (!job->replaced || attempt == LOAD_ATTEMPTS)
			break;
		*job = (struct cw_job){ job->options, .expected = job->expected };
		error = 0;
	}
	return error ? cw_explain(error, "load %s", path) : 0;
}

int cow_file_load(cow_region *region, const char *path, const struct cow_file_options *options,
		  cow_buf **out)
{
	struct cw_job job = start_job(options);

	return path ? load_path(region, path, &job, out) : cw_null("load a file: the path");
}

int cow_file_matches(const cow_buf *buf, const char *path, const struct cow_file_options *options,
		     bool *same)
{
	struct cw_job job = start_job(options);
	cow_buf *none;
	int error;

	if (!buf || !path || !same)
		return cw_null("compare a file: an argument");
	job.expected = buf;
	error = load_path(NULL, path, &job, &none);
	*same = !error;
	return job.differs ? 0 : error;
}

static enum cw_file_format format_for(const char *path, enum cow_kind kind)
{
	if (cw_ends_with(path, ".npy"))
		return CW_FILE_NPY;
	if (cw_ends_with(path, ".safetensors"))
		return CW_FILE_SAFETENSORS;
	if (cw_ends_with(path, ".json"))
		return CW_FILE_INDEX;
	if (kind == COW_KIND_CHECKPOINT)
		return CW_FILE_SAFETENSORS;
	return kind == COW_KIND_TENSOR ? CW_FILE_NPY : CW_FILE_RAW;
}

static int read_entry(const cow_buf *buf, size_t index, const struct cw_job *job,
		      struct cow_entry *out)
{
	int64_t size = cow_size(buf);

	out->name = job->options.tensor_name ? job->options.tensor_name : "tensor";
	switch (cow_kind_of(buf)) {
	case COW_KIND_BYTES:
		return cow_layout_init(&out->layout, COW_UINT8, &size, 1);
	case COW_KIND_CHECKPOINT:
		return cow_checkpoint_entry(buf, index, out);
	default:
		if (cow_ragged_levels(buf))
			return cw_fail(ENOTSUP, "no file format has room for its ragged offsets");
		if (cow_kind_of(buf) != COW_KIND_TENSOR)
			return cw_fail(ENOTSUP, "only bytes, tensors and checkpoints can be saved");
		return cow_tensor_layout(buf, &out->layout);
	}
}

static int save(const struct cw_contents *contents, const char *path, struct cw_job *job)
{
	enum cw_file_format format = format_for(path, cow_kind_of(contents->buf));
	const struct cow_layout *first = &contents->entries->layout;
	const void *data = cow_data(contents->buf);
	struct cw_output output;
	int error;

	if (format == CW_FILE_NPY && contents->count != 1)
		return cw_fail(ENOTSUP, ".npy holds one tensor, and the checkpoint has %zu",
			       contents->count);
	if (cw_ends_with(path, ".npz") || cw_ends_with(path, ".gguf"))
		return cw_fail(ENOTSUP, "that format is only loaded: save as .safetensors or .npy");
	error = cw_output_open(path, &output);
	if (!error && format == CW_FILE_RAW)
		error = cw_output_write_tensor(&output, data, first, job);
	else if (!error && format == CW_FILE_NPY)
		error = cw_npy_write(&output, data, first, job);
	else if (!error && format == CW_FILE_SAFETENSORS)
		error = cw_safetensors_write(&output, contents, job);
	else if (!error)
		error = cw_safetensors_save_shards(&output, path, contents, job);
	if (!error && format != CW_FILE_INDEX)
		error = cw_output_finish(&output);
	if (!error && format != CW_FILE_INDEX)
		error = cw_output_commit(&output);
	cw_output_close(&output);
	return error;
}

int cow_file_save(const cow_buf *buf, const char *path, const struct cow_file_options *options)
{
	size_t count = cow_kind_of(buf) == COW_KIND_CHECKPOINT ? cow_checkpoint_count(buf) : 1;
	struct cw_job job = start_job(options);
	struct cow_entry *entries;
	int error;

	if (!buf || !path)
		return cw_null("save a file: the buffer or the path");
	entries = cw_os_calloc(count, sizeof(*entries));
	error = entries ? 0 : -ENOMEM;
	for (size_t i = 0; i < count && !error; i++)
		error = read_entry(buf, i, &job, &entries[i]);
	if (!error)
		error = cw_job_begin(&job, entries, count);
	if (!error)
		error = save(&(struct cw_contents){ buf, entries, count }, path, &job);
	free(entries);
	return error ? cw_explain(error, "save %s", path) : 0;
}
