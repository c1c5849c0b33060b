/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The CUDA driver, as the tests and benchmarks call it themselves. It is the stand-in under
 * $builddir, unless $COWSHM_TEST_DRIVER is "real".
 */
#ifndef TESTS_GPU_DIRECT_H
#define TESTS_GPU_DIRECT_H

#include <cowshm.h>
#include <cuda.h>

#include "gpu/standin/standin.h"

/* NULL on a real driver. */
extern struct standin *standin;
/* A stream of device 0, after t_gpu_start(). */
extern struct cow_gpu_stream gpu;

/* Whether the real driver is asked for. */
bool t_gpu_is_real(void);
/* Load the driver, without initializing it. */
void t_gpu_load(void);
/* Load it and make the stream. It leaves no context current. */
void t_gpu_start(void);
void t_gpu_stream(struct cow_gpu_stream *stream, int device);

void *t_gpu_symbol(const char *name);
void t_gpu_enter(int device);
CUresult t_gpu_leave(CUresult result);
void t_gpu_need(CUresult result, const char *call);

#define T_TEXT(name) #name
#define BARE(name) ((__typeof__(name) *)t_gpu_symbol(T_TEXT(name)))
/* Call the driver in the primary context of @device, and give the result. */
#define TRY_ON(device, name, ...) (t_gpu_enter(device), t_gpu_leave(BARE(name)(__VA_ARGS__)))
/* The same on device 0, where it must succeed. */
#define DRIVER(name, ...) t_gpu_need(TRY_ON(0, name, __VA_ARGS__), #name)

void *t_device_alloc(size_t size);
void t_device_free(void *memory);
void *t_locked_alloc(size_t size);
/* Both wait for the stream. */
void t_device_write(void *to, const void *from, size_t size);
void t_device_read(void *to, const void *from, size_t size);

#endif
