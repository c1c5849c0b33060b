/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Moving tensors' bytes to and from files. Errors here and in the formats give the cause alone:
 * file.c puts the operation and the path before it.
 */
#ifndef CW_TENSOR_IO_H
#define CW_TENSOR_IO_H

#include <sys/stat.h>

#include "os/util.h"
#include "tensor/tensor.h"

/* The most that is read or written between two reports, and the size of staging memory. */
#define CW_CHUNK ((size_t)8 << 20)

/* One load, comparison or save. */
struct cw_job {
	struct cow_file_options options;
	uint64_t done, total, reported; /* bytes of data */
	const cow_buf *expected;	/* if set, a load compares with it, and makes no buffer */
	bool differs;
};

/* Add up the total and tell the caller, before any memory is taken, which can be slow. */
int cw_job_begin(struct cw_job *job, const struct cow_entry *entries, size_t count);
/* Count @size more bytes as done, and tell the caller now and then. */
int cw_job_advance(struct cw_job *job, size_t size);

/*
 * Call @each for consecutive pieces of @layout, in C order, each of at most CW_CHUNK bytes. @dense
 * is the piece's layout in @staging, which has room for it.
 */
typedef int cw_piece_fn(const struct cow_layout *piece, const struct cow_layout *dense,
			void *staging, void *arg);
int cw_for_each_piece(const struct cow_layout *layout, cw_piece_fn *each, void *arg);

struct cw_input {
	int fd;
	struct stat status;
};

/* Only regular files open. The caller closes the descriptor. */
int cw_input_open(const char *path, struct cw_input *out);
int cw_input_read(const struct cw_input *input, uint64_t at, void *to, size_t size);
int cw_input_read_data(const struct cw_input *input, uint64_t at, void *to, size_t size,
		       struct cw_job *job);
/* -EBADMSG unless the file is still the one that had @status, and as it was then. */
int cw_input_unchanged(const struct cw_input *input, const struct stat *status);
/* -EBADMSG unless the file has exactly @size bytes. */
int cw_input_expect_size(const struct cw_input *input, uint64_t size);

enum cw_file_format {
	CW_FILE_RAW, /* plain bytes, which are only saved */
	CW_FILE_NPY,
	CW_FILE_SAFETENSORS,
	CW_FILE_INDEX, /* any JSON object */
};

/* -EBADMSG, saying what the file is instead, unless it starts like a format that can be loaded. */
int cw_recognize(const struct cw_input *input, enum cw_file_format *out);

/* match.c: each fails, and sets cw_job.differs, unless cw_job.expected is as the file says. */

/* *@data gets the first element. */
int cw_match_tensor(struct cw_job *job, const struct cow_layout *layout, const void **data);
int cw_match_directory(struct cw_job *job, const struct cow_entry *entries, size_t count,
		       const struct cow_metadata *metadata, size_t metadata_count);
int cw_match_data(const struct cw_input *input, uint64_t at, const void *data, size_t size,
		  struct cw_job *job);

/* A file that replaces another only once it is whole. */
struct cw_output {
	int fd;
	char *path;
	char *temporary; /* NULL if a pipe or device is written directly */
	bool named;	 /* whether @temporary exists */
};

/*
 * It refuses a file that the caller may not write. Whatever it returns, end with cw_output_close(),
 * which removes what was not committed.
 */
int cw_output_open(const char *path, struct cw_output *out);
int cw_output_write(struct cw_output *output, const void *bytes, size_t size);
/* Write the elements of @layout over @data densely, in C order. */
int cw_output_write_tensor(struct cw_output *output, const void *data,
			   const struct cow_layout *layout, struct cw_job *job);
/* Sync and close. After this only cw_output_commit(), the rename, is left. */
int cw_output_finish(struct cw_output *output);
int cw_output_commit(struct cw_output *output);
void cw_output_close(struct cw_output *output);

bool cw_ends_with(const char *text, const char *ending);

#endif
