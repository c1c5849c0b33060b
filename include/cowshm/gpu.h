/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Strided transfers and comparison on NVIDIA GPUs. Include <cowshm.h>.
 *
 * The driver is loaded at first use. Work goes on the caller's stream, in the device's primary
 * context, which the CUDA runtime and PyTorch use too. The thread's current context stays as it
 * was. Any number of threads may call at once.
 *
 * Every call that takes a stream may give: -ENODEV with the reason, if there is no CUDA in this
 * build, no driver, no such device, or this is a child forked after CUDA's first use; -EFAULT for
 * device memory that CUDA does not know, or that a kernel on the stream's device needs and cannot
 * reach; -ENOTSUP if the stream is being captured; -ENOMEM or -EIO with the name of the CUDA error.
 * After those two a destination may be partly written.
 */
#ifndef COWSHM_GPU_H
#define COWSHM_GPU_H

#include <cowshm/copy.h>

/* Where work goes. A NULL pointer to this is the default stream of device 0. */
struct cow_gpu_stream {
	int device;
	void *handle; /* a CUstream or cudaStream_t of that device; NULL for its default stream */
};

/* As a handle, for cow_gpu_hold() only: every stream of the device. */
#define COW_GPU_ALL_STREAMS ((void *)-1)

enum cow_gpu_place {
	/* Memory that the stream's device can address; aligned, to convert or compare. */
	COW_ON_DEVICE,
	/* Any host memory. It has been read or written when the call returns. */
	COW_ON_HOST,
	/* Page-locked host memory, such as cudaHostAlloc()'s. Leave it alone until the end. */
	COW_ON_PINNED_HOST,
};

/* One side of a transfer or comparison. Its shape is given beside it. */
struct cow_gpu_array {
	void *data;		/* the element whose indices are all 0 */
	const int64_t *strides; /* in elements, signed; NULL for dense in C order */
	enum cow_dtype dtype;
	enum cow_gpu_place place;
};

/* Queued work, to poll or wait on. A forked child does not inherit it, and may only release it. */
typedef struct cow_transfer cow_transfer;

/**
 * cow_gpu_count() - The number of devices, which is at least 1.
 *
 * Return: that number, or -ENODEV.
 */
COW_API int cow_gpu_count(void);

/**
 * cow_gpu_active() - Whether this process has the primary context of @device. Asking makes none.
 */
COW_API bool cow_gpu_active(int device);

/**
 * cow_gpu_device_of() - The device that the memory at @address was allocated or registered on.
 *
 * Return: its number, -EFAULT if CUDA does not know the address, or -ENODEV.
 */
COW_API int cow_gpu_device_of(const void *address);

/**
 * cow_gpu_copy() - cow_convert_strided() to, from or within a device.
 * @out: gets a handle, which the caller releases; NULL if none is wanted.
 *
 * Two device arrays may overlap: the result is that of copying through a temporary. With
 * COW_ON_HOST, a download or a large upload waits for the stream's earlier work.
 *
 * Return: 0, as cow_convert_strided(), or -EINVAL if neither side is on the device.
 */
COW_API int cow_gpu_copy(const struct cow_gpu_stream *stream, const struct cow_gpu_array *dst,
			 const struct cow_gpu_array *src, const int64_t *shape, int ndim,
			 double scale, cow_transfer **out);

enum cow_gpu_upload_flags {
	/*
	 * Nobody writes to the buffer until the transfer ends. This saves the host copy of a buffer
	 * that has no copy-on-write: a COW_SHARED one, or a COW_PINNED one mapped in place.
	 */
	COW_GPU_UNCHANGING = 1 << 0,
};

/**
 * cow_gpu_upload() - Copy a tensor to a device array of the same shape, converting on the way.
 * @src: a tensor, or plain bytes, which are one axis of COW_UINT8.
 * @flags: enum cow_gpu_upload_flags.
 *
 * What arrives is @src as it is now: the caller may release it or write to it at once. As after
 * cow_clone(), an earlier pointer from cow_mutable_data() may no longer be written through. A
 * COW_PINNED or pinned buffer goes with no host copy, unless its elements are sparse.
 *
 * Return: as cow_gpu_copy(), or -EPROTOTYPE for a checkpoint or a bundle.
 */
COW_API int cow_gpu_upload(const struct cow_gpu_stream *stream, const struct cow_gpu_array *dst,
			   cow_buf *src, double scale, unsigned flags, cow_transfer **out);

/**
 * cow_gpu_download() - Copy a device array over the elements of a tensor, or over plain bytes.
 *
 * @dst is first materialized as by cow_mutable_data(), so no other holder sees the new bytes. Until
 * the transfer ends, @dst may be released but not otherwise used. The call itself waits for the
 * end unless DMA can write @dst: it is pinned or COW_PINNED, dense or in wide rows, and has no
 * mapping of its own.
 *
 * Return: as cow_gpu_upload() or cow_mutable_data().
 */
COW_API int cow_gpu_download(const struct cow_gpu_stream *stream, cow_buf *dst,
			     const struct cow_gpu_array *src, double scale, cow_transfer **out);

/**
 * cow_gpu_hold() - Keep the shared memory beneath @buf until the work now on @stream has ended.
 *
 * This is for copies that other CUDA code has queued from or to a pinned buffer: the caller may
 * then release @buf at once. It does not keep the caller's own writes from that work. It does not
 * wait, except for COW_GPU_ALL_STREAMS on a driver before CUDA 12.5. During a graph capture, a hold
 * for all streams lasts until the work at the capture's end is done: see cow_gpu_capture_begin().
 */
COW_API int cow_gpu_hold(const struct cow_gpu_stream *stream, const cow_buf *buf,
			 cow_transfer **out);

/**
 * cow_gpu_capture_begin() - Say that a CUDA graph is about to be captured, on any thread.
 *
 * A call on a whole context spoils a capture, and CUDA cannot be asked about captures on
 * non-blocking streams. So until cow_gpu_capture_end() the library makes no such call: holds for
 * COW_GPU_ALL_STREAMS last longer, registrations that would end stay, and a pin that would have to
 * wait for the GPUs gives -EBUSY. The same holds in a capture that it was not told of, but that
 * capture may fail. Calls nest, need no GPU, and do not load the driver.
 */
COW_API void cow_gpu_capture_begin(void);

/**
 * cow_gpu_capture_end() - Undo one cow_gpu_capture_begin(), and do what was put off.
 *
 * If a pin outside the COW_PINNED pool was released meanwhile, this waits as cow_pin_release()
 * does.
 */
COW_API void cow_gpu_capture_end(void);

/**
 * cow_transfer_wait() - Wait for a transfer's end, after which it holds nothing.
 * @timeout_ms: 0 only polls; < 0 is for ever.
 *
 * Return: 0, -ETIMEDOUT, -EIO with the name of the CUDA error that ended it, or -ENODEV in a
 * forked child.
 */
COW_API int cow_transfer_wait(cow_transfer *transfer, int timeout_ms);

/**
 * cow_transfer_plan() - How the transfer is done, as one line; empty for a hold.
 *
 * Return: text that is valid until the transfer's release.
 */
COW_API const char *cow_transfer_plan(const cow_transfer *transfer);

/**
 * cow_transfer_release() - Give up the handle, without waiting. NULL is ignored.
 *
 * The transfer goes on. A thread of the library's lets go of its buffer when it ends.
 */
COW_API void cow_transfer_release(cow_transfer *transfer);

/**
 * cow_gpu_plan() - Describe how cow_gpu_copy() would do it. This needs no GPU and reads no data.
 * @text: gets one line, cut to fit @size. 256 bytes always suffice.
 *
 * Return: 0, or as cow_gpu_copy() for bad arguments.
 */
COW_API int cow_gpu_plan(const struct cow_gpu_array *dst, const struct cow_gpu_array *src,
			 const int64_t *shape, int ndim, double scale, char *text, size_t size);

/**
 * cow_gpu_compare() - cow_compare_strided() on the device, after the work now on @stream.
 *
 * One of the arrays may be on the host, and goes up in chunks. The call waits for the result.
 *
 * Return: as cow_compare_strided(), or -EINVAL if the dtypes differ or neither is on the device.
 */
COW_API int cow_gpu_compare(const struct cow_gpu_stream *stream, const struct cow_gpu_array *a,
			    const struct cow_gpu_array *b, const int64_t *shape, int ndim,
			    double tolerance, unsigned flags, struct cow_comparison *out);

/**
 * cow_gpu_compare_tensor() - cow_gpu_compare() of a device array with a tensor of the same shape.
 */
COW_API int cow_gpu_compare_tensor(const struct cow_gpu_stream *stream,
				   const struct cow_gpu_array *a, const cow_buf *b,
				   double tolerance, unsigned flags, struct cow_comparison *out);

/**
 * cow_gpu_trim() - Give back the staging memory and device scratch that nothing is using.
 */
COW_API void cow_gpu_trim(void);

#endif
