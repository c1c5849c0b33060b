/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Loading .npz. Each member is opened for its header, and again, once there is memory, for data. */
#include <stdlib.h>
#include <string.h>

#include "os/memory.h"
#include "tensor/json.h"
#include "tensor/npy.h"
#include "tensor/zip.h"

#define ENDING ".npy"

struct loading {
	const struct cw_input *archive;
	struct cw_zip zip;
	struct cow_entry *entries; /* one for each member, as the tensors are */
	struct cw_file_tensor *tensors;
};

static int in_member(const struct cw_zip_member *member, int error)
{
	return error ? cw_explain(error, "member %s", member->name) : 0;
}

/* Archivers list folders, which have no contents. */
static void leave_out_folders(struct cw_zip *zip)
{
	size_t count = 0;

	for (size_t i = 0; i < zip->count; i++) {
		if (zip->members[i].size || !cw_ends_with(zip->members[i].name, "/"))
			zip->members[count++] = zip->members[i];
	}
	zip->count = count;
}

static int read_header(struct loading *loading, size_t index)
{
	const struct cw_zip_member *member = &loading->zip.members[index];
	size_t size = member->name_size;
	struct cw_input input;
	char *name;
	int error = cw_check_name(member->name, size);

	if (error)
		return error;
	if (size >= strlen(ENDING) && !strcmp(member->name + size - strlen(ENDING), ENDING))
		size -= strlen(ENDING);
	loading->entries[index].name = name = cw_os_calloc(1, size + 1);
	if (!name)
		return -ENOMEM;
	memcpy(name, member->name, size);
	error = cw_unzip_open(loading->archive, member, &input);
	if (!error)
		error = cw_npy_read_header(&input, &loading->tensors[index]);
	cw_unzip_close(input.member);
	loading->entries[index].layout = loading->tensors[index].layout;
	return error;
}

static int read_data(const struct loading *loading, size_t index, cow_buf *result,
		     struct cw_job *job)
{
	struct cw_input input;
	int error = cw_unzip_open(loading->archive, &loading->zip.members[index], &input);

	if (!error)
		error = cw_load_fill(result, index, &input, &loading->tensors[index], job);
	if (!error)
		error = cw_unzip_finish(input.member);
	cw_unzip_close(input.member);
	return error;
}

static int load(cow_region *region, struct loading *loading, struct cw_job *job, cow_buf **out)
{
	const struct cw_zip_member *members = loading->zip.members;
	size_t count = loading->zip.count;
	int error = 0;

	for (size_t i = 0; i < count; i++) {
		if (cw_ends_with(members[i].name, "/data.pkl"))
			return cw_fail(EBADMSG,
				       "it is a zip archive with a pickle, as from torch.save: "
				       "convert it to safetensors");
	}
	if (!(loading->tensors = cw_os_calloc(count, sizeof(*loading->tensors))) ||
	    !(loading->entries = cw_os_calloc(count, sizeof(*loading->entries))))
		return -ENOMEM;
	for (size_t i = 0; i < count && !error; i++)
		error = in_member(&members[i], read_header(loading, i));
	if (!error)
		error = cw_load_begin_checkpoint(region, loading->entries, count, NULL, 0, job,
						 out);
	for (size_t i = 0; i < count && !error; i++)
		error = in_member(&members[i], read_data(loading, i, *out, job));
	return error ? error : cw_input_unchanged(loading->archive, &loading->archive->status);
}

int cw_npz_load(cow_region *region, const struct cw_input *input, struct cw_job *job, cow_buf **out)
{
	struct loading loading = { input };
	cow_buf *buf = NULL;
	int error = cw_zip_list(input, &loading.zip);

	if (!error) {
		leave_out_folders(&loading.zip);
		error = load(region, &loading, job, &buf);
	}
	for (size_t i = 0; loading.entries && i < loading.zip.count; i++)
		free((char *)loading.entries[i].name);
	free(loading.entries);
	free(loading.tensors);
	cw_zip_free(&loading.zip);
	return cw_hand_over(error, buf, out);
}
