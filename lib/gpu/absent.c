/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What needs CUDA, in a build without it. No transfer or registration can exist here. */
#include <cowshm/gpu.h>

#include "gpu/ranges.h"
#include "os/error.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

int cow_gpu_count(void)
{
	return cw_fail(ENODEV, "no GPU: this build of cowshm has no CUDA (configure --with-cuda)");
}

bool cow_gpu_active(int device)
{
	return false;
}

int cow_gpu_device_of(const void *address)
{
	return cow_gpu_count();
}

int cow_gpu_copy(const struct cow_gpu_stream *stream, const struct cow_gpu_array *dst,
		 const struct cow_gpu_array *src, const int64_t *shape, int ndim, double scale,
		 cow_transfer **out)
{
	return cow_gpu_count();
}

int cow_gpu_upload(const struct cow_gpu_stream *stream, const struct cow_gpu_array *dst,
		   cow_buf *src, double scale, unsigned flags, cow_transfer **out)
{
	return cow_gpu_count();
}

int cow_gpu_download(const struct cow_gpu_stream *stream, cow_buf *dst,
		     const struct cow_gpu_array *src, double scale, cow_transfer **out)
{
	return cow_gpu_count();
}

int cow_gpu_hold(const struct cow_gpu_stream *stream, const cow_buf *buf, cow_transfer **out)
{
	return cow_gpu_count();
}

int cow_gpu_compare(const struct cow_gpu_stream *stream, const struct cow_gpu_array *a,
		    const struct cow_gpu_array *b, const int64_t *shape, int ndim, double tolerance,
		    unsigned flags, struct cow_comparison *out)
{
	return cow_gpu_count();
}

int cow_gpu_compare_tensor(const struct cow_gpu_stream *stream, const struct cow_gpu_array *a,
			   const cow_buf *b, double tolerance, unsigned flags,
			   struct cow_comparison *out)
{
	return cow_gpu_count();
}

int cow_transfer_wait(cow_transfer *transfer, int timeout_ms)
{
	return cow_gpu_count();
}

const char *cow_transfer_plan(const cow_transfer *transfer)
{
	return "";
}

void cow_transfer_release(cow_transfer *transfer)
{
}

void cow_gpu_trim(void)
{
}

int cw_cuda_has_device(int device)
{
	return cow_gpu_count();
}

int cw_cuda_register(int device, char *start, size_t size)
{
	return cow_gpu_count();
}

void cw_cuda_unregister(int device, char *start)
{
}

int cw_cuda_drain(void)
{
	return 0;
}

void cw_transfers_mark(void)
{
}

bool cw_transfers_reap(void)
{
	return false;
}

bool cw_transfers_hold(struct cw_pages pages)
{
	return false;
}

/* NOLINTEND(misc-unused-parameters) */
