/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Loading and saving files of tensors. Include <cowshm.h>. */
#ifndef COWSHM_FILE_H
#define COWSHM_FILE_H

#include <cowshm/dtype.h>

/* Zero what you do not set. NULL stands for all zeros. */
struct cow_file_options {
	/*
	 * Called on the calling thread at the start, every few MiB, and at the end. It returns 0,
	 * or a negative errno, with which the load or save then fails. A load starts again from 0
	 * if its shards are saved anew meanwhile.
	 */
	int (*progress)(uint64_t done, uint64_t total, void *arg);
	void *arg;
	unsigned alloc_flags;	 /* loading: those of cow_alloc() */
	const char *tensor_name; /* saving one tensor as safetensors: its name; NULL for "tensor" */
	uint64_t shard_size;	 /* saving with an index: the most data in a shard; 0 for 5 GB */
	/* Loading: float16, bfloat16, float32 or float64, to which all four are converted. */
	enum cow_dtype float_dtype;
	uint32_t unused;
	uint64_t reserved[7];
};

/**
 * cow_file_load() - Read a file into a new buffer, which the caller releases.
 * @path: a .npy file, which gives a dense tensor in C order and this machine's byte order; or a
 *        .npz, GGUF or safetensors file, the JSON index of sharded safetensors, or a folder of
 *        safetensors, which give a checkpoint. Contents decide, not the file's name.
 *
 * Return: 0, -EBADMSG if the file is truncated, inconsistent or of another format, -ENOTSUP for a
 * dtype or rank that a tensor cannot have or a variant of a format that is not read, the errno of
 * a failed open or read, or as cow_alloc().
 */
COW_API int cow_file_load(cow_region *region, const char *path,
			  const struct cow_file_options *options, cow_buf **out);

/**
 * cow_file_matches() - Whether cow_file_load() would now give what @buf holds.
 * @same: true if dtypes, shapes, names, their order, metadata and all elements' bytes are the same.
 *
 * It reads the file up to the first difference, and takes no memory of the region.
 *
 * Return: 0, or as cow_file_load().
 */
COW_API int cow_file_matches(const cow_buf *buf, const char *path,
			     const struct cow_file_options *options, bool *same);

/**
 * cow_file_save() - Write @buf to a new file, sync it, and rename it to @path.
 * @path: its ending picks the format: ".npy", ".safetensors", or ".json" for an index with shards
 *        beside it. With any other, a tensor is saved as .npy, a checkpoint as safetensors, and
 *        plain bytes as they are. A pipe, a device or "/dev/stdout" is written directly.
 *        ".npz" and ".gguf" are refused.
 *
 * An index and its shards are replaced as one: a load, also after a kill, gives all of the old
 * checkpoint or all of the new. An error may leave the new one, and then says so. Two saves take
 * turns, and the wait can give -ETIMEDOUT: see cow_set_timeout().
 *
 * Else on failure an earlier file is untouched, and no new one is left. The exception is a writable
 * file that cannot be renamed over, as in a read-only folder: the finished contents are copied into
 * it, and a kill or an I/O error during that copy damages it.
 *
 * Return: 0, -ENOTSUP if the format cannot hold all of @buf, -EACCES, -EPERM or -EROFS if the file
 * or a shard is write-protected, or the errno of a failed write.
 */
COW_API int cow_file_save(const cow_buf *buf, const char *path,
			  const struct cow_file_options *options);

#endif
