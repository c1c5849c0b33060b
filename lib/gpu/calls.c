/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The public calls that put work on a stream. */
#include <math.h>

#include "buffer/buffer.h"
#include "gpu/job.h"
#include "gpu/ranges.h"

static int device_of(const struct cow_gpu_stream *stream)
{
	return stream ? stream->device : 0;
}

static int begin(struct cw_job *job, const struct cow_gpu_stream *stream)
{
	if (stream && stream->handle == COW_GPU_ALL_STREAMS)
		return cw_fail(EINVAL, "COW_GPU_ALL_STREAMS is only for cow_gpu_hold()");
	return cw_visit_stream(&job->visit, stream);
}

/* The host's side of a call that has a buffer on that side and @other on the device. */
static int describe(const char *verb, const cow_buf *buf, const struct cow_gpu_array *other,
		    struct cow_layout *layout, struct cow_gpu_array *array)
{
	int err = cw_handle_check(buf, other, verb);

	if (!err && other->place != COW_ON_DEVICE)
		return cw_fail(EINVAL, "%s: the array is not on the device", verb);
	return err ? err : cw_array_of(buf, layout, array);
}

int cow_gpu_copy(const struct cow_gpu_stream *stream, const struct cow_gpu_array *dst,
		 const struct cow_gpu_array *src, const int64_t *shape, int ndim, double scale,
		 cow_transfer **out)
{
	struct cw_job job = { 0 };
	int err = cw_order_copy(&job.order, "copy", dst, src, shape, ndim, scale);

	if (err || (err = begin(&job, stream)))
		return err;
	job.vouched = job.order.memory == CW_PAGE_LOCKED;
	return cw_job_finish(&job, cw_job_run(&job), "copy", out);
}

int cow_gpu_upload(const struct cow_gpu_stream *stream, const struct cow_gpu_array *dst,
		   cow_buf *src, double scale, unsigned flags, cow_transfer **out)
{
	struct cw_job job = { 0 };
	struct cow_gpu_array host;
	struct cow_layout layout;
	int err = describe("upload", src, dst, &layout, &host);

	if (!err && flags & ~COW_GPU_UNCHANGING)
		return cw_fail(EINVAL, "upload: unknown flags");
	if (err ||
	    (err = cw_order_copy(&job.order, "upload", dst, &host, layout.shape, layout.ndim,
				 scale)) ||
	    (err = begin(&job, stream)))
		return err;
	if (job.order.elements.ndim)
		err = cw_job_read_from(&job, src, device_of(stream), flags & COW_GPU_UNCHANGING);
	return cw_job_finish(&job, err ?: cw_job_run(&job), "upload", out);
}

int cow_gpu_download(const struct cow_gpu_stream *stream, cow_buf *dst,
		     const struct cow_gpu_array *src, double scale, cow_transfer **out)
{
	struct cw_job job = { 0 };
	struct cow_gpu_array host;
	struct cow_layout layout;
	int err = describe("download", dst, src, &layout, &host);

	if (err ||
	    (err = cw_order_copy(&job.order, "download", &host, src, layout.shape, layout.ndim,
				 scale)) ||
	    (err = begin(&job, stream)))
		return err;
	if (job.order.elements.ndim)
		err = cw_job_write_to(&job, dst, device_of(stream));
	return cw_job_finish(&job, err ?: cw_job_run(&job), "download", out);
}

int cow_gpu_hold(const struct cow_gpu_stream *stream, const cow_buf *buf, cow_transfer **out)
{
	struct cw_job job = { 0 };
	int err = cw_handle_check(buf, buf, "hold");

	if (err || (err = cw_visit_stream(&job.visit, stream)))
		return err;
	err = cw_begin(cw_region_of(buf));
	return cw_job_finish(&job, err ?: cw_end(cw_job_hold(&job, buf)), "hold", out);
}

/* The first tally is the sum, and each block of a launch has one after it. */
static int tally(struct cw_job *job, struct cow_comparison *result)
{
	size_t size = (1 + cw_compare_blocks(job->visit.device)) * sizeof(struct cw_tally);
	CUstream stream = job->visit.stream;
	struct cw_tally sum;
	struct cw_elements home;
	int err = cw_visit_need_kernels(&job->visit) ?:
			  CU(cuMemAllocFromPoolAsync, &job->tallies, size, job->visit.device->pool,
			     stream);

	if (err)
		return err;
	err = cw_job_run(job);
	if (!err) {
		struct cw_job back = { job->visit, { .memory = CW_PAGEABLE, .host = CW_TO } };

		home = cw_elements_of_bytes((uintptr_t)&sum, job->tallies, sizeof(sum));
		err = cw_job_carry(&back, &home, CW_BY_PACKING);
	}
	cw_cuda.cuMemFreeAsync(job->tallies, stream);
	if (err)
		return err;
	result->failures = sum.failures;
	result->nworst = sum.nworst;
	for (int i = 0; i < sum.nworst; i++)
		result->worst[i] = sum.worst[i];
	return 0;
}

/* With @tensor, @b describes it. */
static int compare(const struct cow_gpu_stream *stream, const struct cow_gpu_array *a,
		   const struct cow_gpu_array *b, const cow_buf *tensor, const int64_t *shape,
		   int ndim, double tolerance, unsigned flags, struct cow_comparison *out)
{
	struct cow_comparison result;
	struct cw_job job = { 0 };
	/* The same dtypes, tolerances and flags as on the host. */
	int err = a && b && out ? cow_compare(NULL, NULL, 0, a->dtype, tolerance, flags, &result) :
				  cw_fail(EINVAL, "compare: an argument is NULL");

	if (err || (err = cw_order_compare(&job.order, a, b, shape, ndim)) ||
	    (err = begin(&job, stream)))
		return err;
	job.vouched = !tensor && job.order.memory == CW_PAGE_LOCKED;
	job.compare = (struct cw_compare_argument){
		.dtype = cow_dtype_kind(a->dtype) == 'p' ? COW_UINT8 : a->dtype,
		.flags = flags,
		.tolerance = result.tolerance,
		.surely = tolerance < 1e-30 ? 0 : (float)(fmin(tolerance, 1e30) * (1 - 0x1p-20)),
	};
	result.count = cw_elements_count(&job.order.elements);
	result.ndim = ndim;
	for (int i = 0; i < COW_MAX_DIMS; i++)
		result.shape[i] = i < ndim ? shape[i] : 0;
	if (result.count && tensor)
		err = cw_job_read_from(&job, (cow_buf *)tensor, device_of(stream), true);
	if (result.count && !err && !(err = tally(&job, &result)))
		cw_job_let_go(&job);
	if (!err)
		*out = result;
	return cw_job_finish(&job, err, "compare", NULL);
}

int cow_gpu_compare(const struct cow_gpu_stream *stream, const struct cow_gpu_array *a,
		    const struct cow_gpu_array *b, const int64_t *shape, int ndim, double tolerance,
		    unsigned flags, struct cow_comparison *out)
{
	return compare(stream, a, b, NULL, shape, ndim, tolerance, flags, out);
}

int cow_gpu_compare_tensor(const struct cow_gpu_stream *stream, const struct cow_gpu_array *a,
			   const cow_buf *b, double tolerance, unsigned flags,
			   struct cow_comparison *out)
{
	struct cow_gpu_array host;
	struct cow_layout layout;
	int err = describe("compare", b, a, &layout, &host);

	return err ? err :
		     compare(stream, a, &host, b, layout.shape, layout.ndim, tolerance, flags, out);
}
