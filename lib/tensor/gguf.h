/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The GGUF format of ggml and llama.cpp, versions 2 and 3. */
#ifndef CW_TENSOR_GGUF_H
#define CW_TENSOR_GGUF_H

#include "tensor/array.h"
#include "tensor/io.h"

#define CW_GGUF_MAGIC "GGUF"

/* A checked header. It owns its text. */
struct cw_gguf {
	struct cw_array entries;  /* of struct cow_entry, with offsets from the file's start */
	struct cw_array metadata; /* of struct cow_metadata; what is no string is given as JSON */
	bool big_endian;
};

/* Whatever it returns, end with cw_gguf_free(). */
int cw_gguf_parse(const struct cw_input *input, struct cw_gguf *out);
void cw_gguf_free(struct cw_gguf *file);

/* The value of @key, 0 if it is no whole number, or @otherwise if there is none. */
uint64_t cw_gguf_number(const struct cw_gguf *file, const char *key, uint64_t otherwise);

/* @path is that of @input, which is a whole model or the first part of a split one. */
int cw_gguf_load(cow_region *region, const char *path, const struct cw_input *input,
		 struct cw_job *job, cow_buf **out);

#endif
