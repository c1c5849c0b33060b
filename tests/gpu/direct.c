/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "gpu/direct.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct standin *standin;
struct cow_gpu_stream gpu;

static void *library;
static CUcontext contexts[2];

static _Noreturn void give_up(const char *what, const char *why)
{
	fprintf(stderr, "%s: %s\n", what, why);
	abort();
}

bool t_gpu_is_real(void)
{
	return !strcmp(getenv("COWSHM_TEST_DRIVER") ?: "", "real");
}

/* Once a library of that name is loaded, cowshm's own dlopen() finds it. */
void t_gpu_load(void)
{
	char path[PATH_MAX] = "libcuda.so.1";

	if (!t_gpu_is_real())
		snprintf(path, sizeof(path), "%s/tests/gpu/.libs/libcuda.so.1",
			 getenv("builddir") ?: ".");
	library = dlopen(path, RTLD_NOW);
	if (!library)
		give_up("no CUDA driver", dlerror());
	standin = dlsym(library, "cow_standin");
}

void *t_gpu_symbol(const char *name)
{
	void *symbol = dlsym(library, name);

	if (!symbol)
		give_up("the CUDA driver lacks", name);
	return symbol;
}

void t_gpu_need(CUresult result, const char *call)
{
	const char *name = NULL;

	if (!result)
		return;
	BARE(cuGetErrorName)(result, &name);
	give_up(call, name ?: "an unknown CUDA error");
}

void t_gpu_enter(int device)
{
	t_gpu_need(BARE(cuCtxPushCurrent)(contexts[device]), "cuCtxPushCurrent");
}

CUresult t_gpu_leave(CUresult result)
{
	CUcontext context;

	t_gpu_need(BARE(cuCtxPopCurrent)(&context), "cuCtxPopCurrent");
	return result;
}

void t_gpu_stream(struct cow_gpu_stream *stream, int device)
{
	CUstream handle;
	CUdevice found;

	if (!contexts[device])
		t_gpu_need(BARE(cuDeviceGet)(&found, device) ?:
				   BARE(cuDevicePrimaryCtxRetain)(&contexts[device], found),
			   "cuDevicePrimaryCtxRetain");
	t_gpu_need(TRY_ON(device, cuStreamCreate, &handle, CU_STREAM_NON_BLOCKING),
		   "cuStreamCreate");
	*stream = (struct cow_gpu_stream){ device, handle };
}

void t_gpu_start(void)
{
	t_gpu_load();
	t_gpu_need(BARE(cuInit)(0), "cuInit");
	t_gpu_stream(&gpu, 0);
}

void *t_device_alloc(size_t size)
{
	CUdeviceptr memory;

	DRIVER(cuMemAlloc, &memory, size);
	return (void *)memory;
}

void t_device_free(void *memory)
{
	DRIVER(cuStreamSynchronize, gpu.handle);
	DRIVER(cuMemFree, (CUdeviceptr)memory);
}

void *t_locked_alloc(size_t size)
{
	void *memory;

	DRIVER(cuMemHostAlloc, &memory, size, CU_MEMHOSTALLOC_PORTABLE);
	return memory;
}

/* From pageable memory the call may return before the DMA has ended. */
void t_device_write(void *to, const void *from, size_t size)
{
	DRIVER(cuStreamSynchronize, gpu.handle);
	DRIVER(cuMemcpyHtoD, (CUdeviceptr)to, from, size);
	DRIVER(cuStreamSynchronize, NULL);
}

void t_device_read(void *to, const void *from, size_t size)
{
	DRIVER(cuStreamSynchronize, gpu.handle);
	DRIVER(cuMemcpyDtoH, to, (CUdeviceptr)from, size);
}
