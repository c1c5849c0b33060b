/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Modules and launches: the library's own kernel source, compiled for the host. */
#include <stdlib.h>

#include "gpu/standin/internal.h"

#define FATBIN_MAGIC 0xba55ed50U

static uint32_t block, block_count, step;

/* A device faults on an access that is not aligned to its size. */
static void *global(uint64_t address, size_t size)
{
	if (address % (size > CW_VECTOR ? 8 : size))
		undefined("misaligned address: %zu bytes at %#llx", size,
			  (unsigned long long)address);
	return reach(address, size);
}

#define KERNEL(name, type) static void cw_##name(const struct cw_##type##_argument argument)
#define INLINE static inline
#define SELDOM static
#define UNROLL
#define SHARED static
#define BLOCK block
#define BLOCKS block_count
/* In an order that changes from step to step, so that a step that depends on it goes wrong. */
#define EACH_THREAD(t)                                                                         \
	for (uint32_t turn = 0, mix = ++step * 157 % CW_THREADS, (t) = mix; turn < CW_THREADS; \
	     (t) = ++turn ^ mix)
#define PER_THREAD(type, name) static type name[CW_THREADS]
#define MINE(t) (t)
#define GLOBAL(address, size) global(address, size)
#define GLOBAL_BYTES(address, size) reach(address, size)

#include "gpu/kernels.cu"

#define RUNNER(name, type)                                                 \
	static void run_##name(const void *argument)                       \
	{                                                                  \
		cw_##name(*(const struct cw_##type##_argument *)argument); \
	}
#define ENTRY(name, type) { "cw_" #name, run_##name, sizeof(struct cw_##type##_argument) },

CW_KERNELS(RUNNER)

static struct CUfunc_st kernels[] = { CW_KERNELS(ENTRY) };

#define KERNELS (sizeof(kernels) / sizeof(kernels[0]))

/* Each context has its own copy of a module's functions. */
struct CUmod_st {
	struct CUfunc_st functions[KERNELS];
};

static struct CUmod_st modules[DEVICES];

static CUmodule my_module(void)
{
	return &modules[current() - context_of(0)];
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
	ENTER(WORK);
	if (*(const uint32_t *)image != FATBIN_MAGIC)
		return CUDA_ERROR_INVALID_IMAGE;
	*module = my_module();
	memcpy((*module)->functions, kernels, sizeof(kernels));
	cow_standin.modules++;
	return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
	ENTER(CONTEXT);
	memset(module, 0, sizeof(*module));
	cow_standin.modules--;
	return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
	ENTER(WORK);
	for (*function = module->functions; *function < module->functions + KERNELS; ++*function)
		if (!strcmp((*function)->name, name))
			return CUDA_SUCCESS;
	return CUDA_ERROR_NOT_FOUND;
}

static bool launch_now(struct work *work)
{
	block_count = work->value;
	for (block = block_count; block--;)
		work->kernel->run(work->argument);
	return true;
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned grid_y, unsigned grid_z,
			unsigned threads, unsigned block_y, unsigned block_z, unsigned shared,
			CUstream stream, void **arguments, void **extra)
{
	struct work work = { .run = launch_now, .value = blocks, .kernel = kernel };
	CUresult result;

	ENTER(WORK);
	if (kernel < my_module()->functions || kernel >= my_module()->functions + KERNELS ||
	    !kernel->run)
		return CUDA_ERROR_INVALID_HANDLE;
	if (!blocks || blocks > INT32_MAX || threads != CW_THREADS ||
	    grid_y * grid_z * block_y * block_z != 1 || shared || extra || kernel->size > 4096)
		return CUDA_ERROR_INVALID_VALUE;
	work.argument = memcpy(malloc(kernel->size), arguments[0], kernel->size);
	result = enqueue(stream, work);
	if (result)
		free(work.argument);
	cow_standin.launches += !result;
	return result;
}
