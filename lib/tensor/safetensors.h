/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The safetensors format, and the JSON index that makes one checkpoint of several such files. */
#ifndef CW_TENSOR_SAFETENSORS_H
#define CW_TENSOR_SAFETENSORS_H

#include "tensor/json.h"

#define CW_SAFETENSORS_METADATA "__metadata__"

/* The format's name for a dtype, and how many numbers of a packed one take how many bytes. */
struct cw_safetensors_type {
	const char *name;
	int numbers, bytes;
};

/* NULL if the format has none. */
const struct cw_safetensors_type *cw_safetensors_type(enum cow_dtype dtype);

/* A checked header. */
struct cw_safetensors {
	json_t *header;		   /* owns all the text */
	struct cow_entry *entries; /* in the file's order, with offsets from its start */
	size_t count;
};

/* Whatever it returns, end with cw_safetensors_free(). */
int cw_safetensors_parse(const struct cw_input *input, struct cw_safetensors *out);
void cw_safetensors_free(struct cw_safetensors *file);

/* @path is that of @input, which is one safetensors file, or with @is_index the index of many. */
int cw_safetensors_load(cow_region *region, const char *path, const struct cw_input *input,
			bool is_index, struct cw_job *job, cow_buf **out);

/* What is being saved. */
struct cw_contents {
	const cow_buf *buf; /* has the data, and the metadata if it is a checkpoint */
	const struct cow_entry *entries;
	size_t count;
};

int cw_safetensors_write(struct cw_output *output, const struct cw_contents *contents,
			 struct cw_job *job);

/* Write the shards beside @path, and the index to @output, and commit them all as one. */
int cw_safetensors_save_shards(struct cw_output *output, const char *path,
			       const struct cw_contents *contents, struct cw_job *job);

#endif
