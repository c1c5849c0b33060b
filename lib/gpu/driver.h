/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The CUDA driver, loaded at first use, and what this process keeps for each device. */
#ifndef CW_GPU_DRIVER_H
#define CW_GPU_DRIVER_H

#include <cowshm/gpu.h>
#include <cuda.h>
#include <pthread.h>

#include "gpu/kernels.h"
#include "os/error.h"
#include "os/util.h"

/* cuda.h turns these names into those of the current ABI, such as cuMemHostRegister_v2. */
/* clang-format off */
#define CW_CUDA_CALLS(X) \
	X(cuCtxPopCurrent) X(cuCtxPushCurrent) X(cuCtxSynchronize) X(cuDeviceGet) \
	X(cuDeviceGetAttribute) X(cuDeviceGetCount) X(cuDevicePrimaryCtxGetState) \
	X(cuDevicePrimaryCtxRetain) X(cuEventCreate) X(cuEventDestroy) X(cuEventQuery) \
	X(cuEventRecord) X(cuEventSynchronize) X(cuGetErrorName) X(cuInit) X(cuLaunchKernel) \
	X(cuMemAllocFromPoolAsync) X(cuMemFreeAsync) X(cuMemFreeHost) X(cuMemHostAlloc) \
	X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemPoolCreate) X(cuMemPoolDestroy) \
	X(cuMemPoolSetAttribute) X(cuMemPoolTrimTo) X(cuMemcpy3DAsync) X(cuMemcpyDtoDAsync) \
	X(cuMemcpyDtoHAsync) X(cuMemcpyHtoDAsync) X(cuModuleGetFunction) X(cuModuleLoadData) \
	X(cuModuleUnload) X(cuPointerGetAttribute) X(cuStreamIsCapturing) X(cuStreamSynchronize) \
	X(cuThreadExchangeStreamCaptureMode)
/* clang-format on */

#define CW_CUDA_FIELD(name) __typeof__(name) *(name);

extern struct cw_cuda {
	CUresult (*record_context)(CUcontext context, CUevent event); /* NULL before CUDA 12.5 */
	CW_CUDA_CALLS(CW_CUDA_FIELD)
} cw_cuda;

/* Set the detail, with the error's name, and give -ENOMEM or -EIO. */
int cw_cuda_failed(const char *call, CUresult result);

static inline int cw_cuda_check(const char *call, CUresult result)
{
	return result ? MIN(cw_cuda_failed(call, result), -1) : 0;
}

#define CU(name, ...) cw_cuda_check(#name, cw_cuda.name(__VA_ARGS__))

#define CW_KERNEL_ID(name, argument) CW_KERNEL_##name,

enum cw_kernel {
	CW_KERNELS(CW_KERNEL_ID) CW_KERNEL_COUNT
};

/* Packing the next 4 MiB overlaps the DMA of the last. Small transfers have slots of their own. */
#define CW_SLOT_SIZE ((size_t)4 << 20)
#define CW_SLOTS 8
#define CW_SMALL_SLOT_SIZE ((size_t)64 << 10)
#define CW_SMALL_SLOTS 64
/* Device scratch for one transfer: so large that the kernels between its DMAs cost little. */
#define CW_SCRATCH_SIZE ((uint64_t)64 << 20)

/* Page-locked staging memory. */
struct cw_staging {
	char *memory;  /* NULL until needed */
	CUevent event; /* of its last DMA */
	uint64_t turn; /* when it was last given back */
	bool taken;
};

struct cw_device {
	CUcontext context; /* the primary one, retained for good */
	CUdevice handle;
	int max_pitch, processors;
	pthread_mutex_t lock; /* for the rest */
	CUmemoryPool pool;    /* set last, when the kernels are loaded */
	CUfunction kernels[CW_KERNEL_COUNT];
	uint64_t turns;
	struct cw_staging slots[CW_SLOTS + CW_SMALL_SLOTS];
};

/* One thread's visit to a device. */
struct cw_visit {
	struct cw_device *device;
	CUstream stream;
	CUstreamCaptureMode mode;
};

/* driver.c */

/* 0 unless this process was forked from one that had loaded the driver. */
int cw_cuda_unforked(void);
/* Make the device's context current, until cw_visit_end(). */
int cw_visit_device(struct cw_visit *visit, struct cw_device *device);
/* The same for a stream that is about to get work. */
int cw_visit_stream(struct cw_visit *visit, const struct cow_gpu_stream *stream);
void cw_visit_end(struct cw_visit *visit);
/* Load the kernels and make the pool for scratch, unless that is done. */
int cw_visit_need_kernels(const struct cw_visit *visit);
/* -EFAULT unless the driver knows both ends of this range, and @by_kernel can reach them. */
int cw_visit_check_range(uint64_t lowest, uint64_t span, bool by_kernel);
/* Have @event end with the work now on all the device's streams. -EBUSY during a graph capture. */
int cw_visit_mark_all(const struct cw_visit *visit, CUevent event);
/* Wait for that work: -EBUSY likewise, or -ETIMEDOUT. */
int cw_visit_drain(const struct cw_visit *visit, uint64_t deadline);

/* staging.c */

/* Take a slot that no DMA is using. Without @wait, -EAGAIN if that would take waiting. */
int cw_staging_take(const struct cw_visit *visit, size_t size, bool wait, struct cw_staging **out);
/* The slot is in use until the work now on the stream has ended. */
int cw_staging_mark(const struct cw_visit *visit, struct cw_staging *slot);
void cw_staging_give(const struct cw_visit *visit, struct cw_staging *slot);
void cw_staging_trim(const struct cw_visit *visit);

#endif
