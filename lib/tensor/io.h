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

/* The most that a file may say about its tensors, which is safetensors' own limit. */
#define CW_HEADER_MAX 100000000

/* One load, comparison or save. */
struct cw_job {
	struct cow_file_options options;
	uint64_t done, total, reported; /* bytes of data */
	const cow_buf *expected;	/* if set, a load compares with it, and makes no buffer */
	bool differs;
	bool stopped;  /* by the caller's progress function */
	bool replaced; /* a load met a save of the same shards, and has to start again */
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
	struct cw_unzip *member; /* if set, this stands for one member of a zip archive */
};

/* Only regular files open. The caller closes the descriptor. */
int cw_input_open(const char *path, struct cw_input *out);
int cw_input_read(const struct cw_input *input, uint64_t at, void *to, size_t size);
bool cw_same_version(const struct stat *a, const struct stat *b);
/* -EBADMSG unless the file is still the one that had @status, and as it was then. */
int cw_input_unchanged(const struct cw_input *input, const struct stat *status);
/* -EBADMSG unless the file has at least @size bytes. */
int cw_input_need_size(const struct cw_input *input, uint64_t size);

enum cw_file_format {
	CW_FILE_RAW, /* plain bytes, which are only saved */
	CW_FILE_NPY,
	CW_FILE_NPZ,
	CW_FILE_GGUF,
	CW_FILE_SAFETENSORS,
	CW_FILE_INDEX, /* any JSON object */
};

/* -EBADMSG, saying what the file is instead, unless it starts like a format that can be loaded. */
int cw_recognize(const struct cw_input *input, enum cw_file_format *out);

/* A dense tensor as a file has it. */
struct cw_file_tensor {
	struct cow_layout layout; /* in C order whatever the file's, with the offset in the input */
	bool fortran_order;
	bool big_endian;
};

/*
 * load.c: every format first begins the job's result, and then fills each of its tensors. In a
 * comparison these make nothing: they fail, and set cw_job.differs, unless cw_job.expected is so.
 */

int cw_load_begin_tensor(cow_region *region, const struct cow_layout *layout, struct cw_job *job,
			 cow_buf **out);
int cw_load_begin_checkpoint(cow_region *region, const struct cow_entry *entries, size_t count,
			     const struct cow_metadata *metadata, size_t metadata_count,
			     struct cw_job *job, cow_buf **out);
/* Fill tensor @index of @result. It reads @input forwards only. */
int cw_load_fill(cow_buf *result, size_t index, const struct cw_input *input,
		 const struct cw_file_tensor *tensor, struct cw_job *job);

/* Whether cow_file_options.float_dtype may be @dtype, and applies to it. */
bool cw_is_convertible(enum cow_dtype dtype);

/* Reverse the bytes of each number of @width bytes. */
void cw_swap_bytes(void *data, size_t size, size_t width);

/* Turn a last axis that counts numbers into bytes, of which @bytes hold @numbers. */
int cw_count_packed_bytes(struct cow_layout *layout, int numbers, int bytes);

/* For qsort(): entries by offset. An empty tensor comes before the one that starts where it is. */
int cw_by_place(const void *left, const void *right);

/* Stands for U+0000 in metadata, which is C strings. No UTF-8 text has these bytes. */
#define CW_NUL "\xc0\x80"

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

/* Whether it is the folder that forbids a change: it is read-only or sticky, or has a mount. */
bool cw_folder_forbids(int code);
/* Of @path up to its last slash, with the slash. */
int cw_folder_length(const char *path);

bool cw_ends_with(const char *text, const char *ending);

/* The parts of a name such as STEM-00002-of-00003.gguf. */
struct cw_shard_name {
	int stem_length;
	unsigned number, count;
	const char *rest; /* from the dot on */
};

bool cw_parse_shard_name(const char *name, struct cw_shard_name *out);

#endif
