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
#include "tensor/npy.h"
#include "tensor/safetensors.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "both formats are little-endian");

enum format {
	RAW,
	NPY,
	SAFETENSORS,
	INDEX,
};

bool cw_ends_with(const char *text, const char *ending)
{
	return strlen(text) >= strlen(ending) &&
	       !strcasecmp(text + strlen(text) - strlen(ending), ending);
}

/* What people take for a file of tensors. */
static const struct {
	const char *start, *advice;
} others[] = {
	{ "PK\x03\x04", "a zip archive, as from torch.save or numpy.savez: unzip a .npz, "
			"or convert a .pt to safetensors" },
	{ "\x80", "a pickle, which could run code: convert it to safetensors" },
	{ "version https://git-lfs", "a Git LFS pointer: fetch the real file with git lfs pull" },
	{ "GGUF", "a GGUF file: convert it to safetensors" },
	{ "\x89HDF", "an HDF5 file: convert it to safetensors" },
	{ "\x1f\x8b", "compressed with gzip: unpack it first" },
	{ "\xff\xfe", "UTF-16 text: save an index as UTF-8" },
	{ "\xfe\xff", "UTF-16 text: save an index as UTF-8" },
};

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

static int recognize(const struct cw_input *input, enum format *out)
{
	char start[256] = "";
	size_t size = MIN((size_t)input->status.st_size, sizeof(start) - 1);
	const char *text = start;
	uint64_t length;
	int error = cw_input_read(input, 0, start, size);

	if (error)
		return error;
	if (!size)
		return cw_fail(EBADMSG, "it is empty");
	memcpy(&length, start, sizeof(length));
	text += strspn(text, "\xef\xbb\xbf \t\r\n");
	/* A header's length can look like anything, but only it has four zero bytes on top. */
	if (starts_with(start, CW_NPY_MAGIC))
		*out = NPY;
	else if (size >= sizeof(length) && length <= UINT32_MAX &&
		 (size == sizeof(length) || (start[8] && strchr("{ \t\r\n", start[8]))))
		*out = SAFETENSORS;
	else if (*text == '{')
		*out = INDEX;
	else
		*out = RAW;
	if (*out != RAW)
		return 0;
	for (size_t i = 0; i < CW_COUNT(others); i++) {
		if (starts_with(start, others[i].start))
			return cw_fail(EBADMSG, "it is %s", others[i].advice);
	}
	return cw_fail(EBADMSG, "it is %sno .npy file, safetensors file or JSON index of shards",
		       size < sizeof(length) ? "truncated, or " : "");
}

static int load(cow_region *region, const char *path, struct cw_job *job, cow_buf **out)
{
	struct cw_input input;
	enum format format;
	int error = cw_input_open(path, &input);

	if (error)
		return error;
	error = recognize(&input, &format);
	if (!error && format == NPY)
		error = cw_npy_load(region, &input, job, out);
	else if (!error)
		error = cw_safetensors_load(region, path, &input, format == INDEX, job, out);
	close(input.fd);
	return error;
}

/* Put the path of the folder's one index, or else of its one safetensors file, in @out. */
static int find_in_folder(DIR *folder, const char *path, char *out)
{
	static const char *const endings[] = { ".safetensors.index.json", ".safetensors" };
	const struct dirent *entry;

	for (size_t i = 0; i < CW_COUNT(endings); i++) {
		int found = 0, length = 0;

		for (rewinddir(folder); (entry = readdir(folder));) {
			if (entry->d_name[0] != '.' && cw_ends_with(entry->d_name, endings[i]) &&
			    !found++)
				length = snprintf(out, PATH_MAX, "%s/%s", path, entry->d_name);
		}
		if (found > 1)
			return cw_fail(EISDIR, "the folder has %d *%s files: name one", found,
				       endings[i]);
		if (found)
			return length < PATH_MAX ? 0 :
						   cw_fail(ENAMETOOLONG, "the path is too long");
	}
	return cw_fail(EISDIR, "the folder has no safetensors file");
}

static struct cw_job start_job(const struct cow_file_options *options)
{
	return (struct cw_job){ options ? *options : (struct cow_file_options){ 0 } };
}

int cow_file_load(cow_region *region, const char *path, const struct cow_file_options *options,
		  cow_buf **out)
{
	struct cw_job job = start_job(options);
	char found[PATH_MAX];
	int error = 0;
	DIR *folder;

	if (!path)
		return cw_null("load a file: the path");
	folder = opendir(path);
	if (folder) {
		error = find_in_folder(folder, path, found);
		closedir(folder);
		path = error ? path : found;
	}
	if (!error)
		error = load(region, path, &job, out);
	return error ? cw_explain(error, "load %s", path) : 0;
}

static enum format format_for(const char *path, enum cow_kind kind)
{
	if (cw_ends_with(path, ".npy"))
		return NPY;
	if (cw_ends_with(path, ".safetensors"))
		return SAFETENSORS;
	if (cw_ends_with(path, ".json"))
		return INDEX;
	if (kind == COW_KIND_CHECKPOINT)
		return SAFETENSORS;
	return kind == COW_KIND_TENSOR ? NPY : RAW;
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
	enum format format = format_for(path, cow_kind_of(contents->buf));
	const struct cow_layout *first = &contents->entries->layout;
	const void *data = cow_data(contents->buf);
	struct cw_output output;
	int error;

	if (format == NPY && contents->count != 1)
		return cw_fail(ENOTSUP, ".npy holds one tensor, and the checkpoint has %zu",
			       contents->count);
	error = cw_output_open(path, &output);
	if (!error && format == RAW)
		error = cw_output_write_tensor(&output, data, first, job);
	else if (!error && format == NPY)
		error = cw_npy_write(&output, data, first, job);
	else if (!error && format == SAFETENSORS)
		error = cw_safetensors_write(&output, contents, job);
	else if (!error)
		error = cw_safetensors_write_shards(&output, path, contents, job);
	if (!error && format != INDEX)
		error = cw_output_finish(&output);
	if (!error)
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
