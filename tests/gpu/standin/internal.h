/* SPDX-License-Identifier: LGPL-2.1-or-later */
#ifndef TESTS_GPU_STANDIN_INTERNAL_H
#define TESTS_GPU_STANDIN_INTERNAL_H

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop
#include <pthread.h>
#include <stdbool.h>

#include "gpu/kernels.h"
#include "gpu/standin/standin.h"

#define DEVICES 2

extern __attribute__((visibility("default"))) struct standin cow_standin;

struct CUfunc_st {
	const char *name;
	void (*run)(const void *argument);
	size_t size;
};

struct work {
	struct work *next;
	/* False if the stream has to wait. */
	bool (*run)(struct work *work);
	CUDA_MEMCPY3D copy;
	const void *host; /* where page-locked memory begins that it needs */
	uint64_t address, value;
	CUfunction kernel;
	void *argument;
};

struct CUstream_st {
	CUstream next;
	CUcontext context;
	struct work *first, *last;
	uint64_t queued, done;
	bool blocking, destroyed;
	CUstreamCaptureStatus capture;
	CUstreamCaptureMode capture_mode;
	pthread_t capturer;
};

struct CUctx_st {
	int retained;
	CUcontext peer; /* whose memory its kernels can reach too */
	struct CUstream_st default_stream;
};

enum needs {
	INIT = 0,
	CONTEXT = 1 << 0,
	LIVING = 1 << 1,   /* fails once the context has a fault */
	FALLIBLE = 1 << 2, /* counts for standin.fail_in */
	UNSAFE = 1 << 3,   /* not allowed beside a capture, unless the modes say so */
	WORK = CONTEXT | LIVING | FALLIBLE,
};

/* context.c */

CUresult enter(const char *call, unsigned needs);
void leave(const CUresult *unused);
/* Let other threads in for a moment. */
void pause_unlocked(void);
CUcontext current(void);
CUcontext context_of(int device);
_Noreturn void undefined(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Hold the one lock until the function returns. */
#define ENTER(needs)                                                                     \
	const CUresult entered __attribute__((cleanup(leave))) = enter(__func__, needs); \
	if (entered)                                                                     \
	return entered

/* stream.c */

void stream_add(CUstream stream, CUcontext context);
CUresult enqueue(CUstream stream, struct work work);
CUresult finish(CUstream stream);
bool queued_work_needs(const void *host);
bool any_stream_stalled(void);
CUstream first_stream(void);

/* capture.c: both give an error, and spoil the captures that are in the way, if there are any. */

CUresult refuse_unsafe_call(CUstreamCaptureMode mode);
CUresult refuse_call_on_context(CUcontext context);

/* remnant.c */

void outlive(int *step);

/* memory.c: where the bytes at a device address are. */
void *reach(uint64_t address, size_t size);

#endif
