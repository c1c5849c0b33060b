/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Initialization, devices and contexts. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gpu/standin/internal.h"

struct standin cow_standin = {
	.max_pitch = INT32_MAX,
	.registration_limit = INT64_C(512) << 30,
	.outlive = outlive,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool initialized, forked;
static struct CUctx_st contexts[DEVICES];
static _Thread_local struct {
	int depth;
	CUcontext stack[8];
	CUstreamCaptureMode mode;
} me;

void undefined(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	fputs("stand-in libcuda: ", stderr);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
	va_end(args);
	abort();
}

CUcontext current(void)
{
	return me.depth ? me.stack[me.depth - 1] : NULL;
}

CUcontext context_of(int device)
{
	return device >= 0 && device < DEVICES ? &contexts[device] : NULL;
}

CUresult enter(const char *call, unsigned needs)
{
	if (forked)
		undefined("%s in a forked child", call);
	pthread_mutex_lock(&lock);
	if (!initialized)
		return CUDA_ERROR_NOT_INITIALIZED;
	if (needs & CONTEXT && !current())
		return CUDA_ERROR_INVALID_CONTEXT;
	if (needs & UNSAFE && refuse_unsafe_call(me.mode))
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	if (needs & FALLIBLE && cow_standin.fail_in && !--cow_standin.fail_in)
		return CUDA_ERROR_OUT_OF_MEMORY;
	return needs & LIVING ? __atomic_load_n(&cow_standin.fault, __ATOMIC_RELAXED) : 0;
}

void leave(const CUresult *unused)
{
	(void)unused;
	pthread_mutex_unlock(&lock);
}

void pause_unlocked(void)
{
	pthread_mutex_unlock(&lock);
	usleep(100);
	pthread_mutex_lock(&lock);
}

static void note_fork(void)
{
	forked = true;
}

static void start(void)
{
	pthread_atfork(NULL, NULL, note_fork);
	for (int device = 0; device < DEVICES; device++)
		stream_add(&contexts[device].default_stream, &contexts[device]);
	initialized = true;
}

CUresult cuInit(unsigned flags)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (forked)
		return CUDA_ERROR_NOT_INITIALIZED;
	if (flags || cow_standin.init_result)
		return flags ? CUDA_ERROR_INVALID_VALUE : (CUresult)cow_standin.init_result;
	pthread_once(&once, start);
	return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
#define NAME(code)                           \
	case CUDA_ERROR_##code:              \
		*name = "CUDA_ERROR_" #code; \
		return CUDA_SUCCESS
	switch (error) {
		NAME(INVALID_VALUE);
		NAME(OUT_OF_MEMORY);
		NAME(NOT_INITIALIZED);
		NAME(NO_DEVICE);
		NAME(INVALID_CONTEXT);
		NAME(INVALID_HANDLE);
		NAME(ILLEGAL_ADDRESS);
		NAME(STREAM_CAPTURE_UNSUPPORTED);
		NAME(STREAM_CAPTURE_INVALIDATED);
		NAME(STREAM_CAPTURE_IMPLICIT);
		NAME(HOST_MEMORY_ALREADY_REGISTERED);
	default:
		*name = NULL;
		return CUDA_ERROR_INVALID_VALUE;
	}
}

CUresult cuDeviceGetCount(int *count)
{
	ENTER(INIT);
	*count = DEVICES;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	ENTER(INIT);
	*device = ordinal;
	return context_of(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
	ENTER(INIT);
	snprintf(name, size, "stand-in %d", device);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	ENTER(INIT);
	if (attribute == CU_DEVICE_ATTRIBUTE_MAX_PITCH)
		*value = cow_standin.max_pitch;
	else if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
		*value = device ? 80 : 2;
	else
		return CUDA_ERROR_INVALID_VALUE;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	ENTER(FALLIBLE);
	*context = context_of(device);
	if (!*context)
		return CUDA_ERROR_INVALID_DEVICE;
	(*context)->retained++;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
	ENTER(INIT);
	if (!context_of(device))
		return CUDA_ERROR_INVALID_DEVICE;
	*flags = 0;
	*active = contexts[device].retained > 0;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
	ENTER(INIT);
	if (!context || !context->retained)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (me.depth == 8)
		undefined("contexts are pushed and never popped");
	me.stack[me.depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
	ENTER(CONTEXT);
	*context = me.stack[--me.depth];
	return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
	ENTER(CONTEXT);
	if (flags || peer == current())
		return CUDA_ERROR_INVALID_VALUE;
	current()->peer = peer;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	ENTER(INIT);
	*context = current();
	return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	CUstreamCaptureMode before = me.mode;

	ENTER(INIT);
	me.mode = *mode;
	*mode = before;
	return CUDA_SUCCESS;
}
