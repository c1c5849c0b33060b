/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The safetensors format, and the JSON index that makes one checkpoint of several such files. */
#ifndef CW_TENSOR_SAFETENSORS_H
#define CW_TENSOR_SAFETENSORS_H

#include <jansson.h>

#include "tensor/io.h"

/* The format's own limit. An index gets the same. */
#define CW_SAFETENSORS_HEADER_MAX 100000000
#define CW_SAFETENSORS_METADATA "__metadata__"

/* The format's name for @dtype, or NULL. */
const char *cw_safetensors_dtype(enum cow_dtype dtype);

/* Parse @size bytes at @at as a JSON object, refusing repeated keys. Errors call it @what. */
int cw_read_json(const struct cw_input *input, uint64_t at, uint64_t size, const char *what,
		 json_t **out);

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

/* Put the shards in place beside @path, once all of them and the index in @output are finished. */
int cw_safetensors_write_shards(struct cw_output *output, const char *path,
				const struct cw_contents *contents, struct cw_job *job);

#endif
