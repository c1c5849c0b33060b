/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the tests that need a driver share. */
#ifndef TESTS_GPU_RIG_H
#define TESTS_GPU_RIG_H

#include <criterion/criterion.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/direct.h"
#include "support/support.h"

/* A fresh region, from t_rig_start() on. */
extern cow_region *region;

void t_rig_start(void);
/* Check that neither the region nor the driver has anything left. */
void t_rig_done(void);

/* Criterion does not fail a test for a crash in its teardown, so each test calls that itself. */
#define GPU_TEST(suite, name) RIG_TEST(suite, name, (void)0)
/* For one that calls t_stall(). */
#define STALL_TEST(suite, name) RIG_TEST(suite, name, t_warm())
#define RIG_TEST(suite, name, prepare)           \
	static void suite##_##name##_body(void); \
	Test(suite, name, .timeout = 120)        \
	{                                        \
		t_rig_start();                   \
		prepare;                         \
		suite##_##name##_body();         \
		t_rig_done();                    \
	}                                        \
	static void suite##_##name##_body(void)

#define NEED_STANDIN(why) \
	if (!standin)     \
	cr_skip_test("only the stand-in driver can " why)
/* A check of something that only the stand-in counts. */
#define COUNTED(field, expected) (standin ? EQUAL(standin->field, expected) : (void)0)

/*
 * A real driver may wait for all streams when it allocates or registers memory. So a test that
 * stalls begins with this: it registers the start of the pinned pool and makes staging slots.
 */
void t_warm(void);
/*
 * Have @stream stand still, as behind a long kernel, until t_resume(). If that does not come, a
 * watchdog resumes it and sets t_stall_overran, which fails the test.
 */
extern volatile sig_atomic_t t_stall_overran;
void t_stall(const struct cow_gpu_stream *stream);
void t_resume(void);

static inline struct cow_gpu_array t_bytes(void *data, enum cow_gpu_place place)
{
	return (struct cow_gpu_array){ data, NULL, COW_UINT8, place };
}

/* Queue the upload of plain bytes to fresh device memory, which t_arrived() checks and frees. */
void *t_upload(cow_buf *buf, unsigned flags, cow_transfer **out);
/* The same behind a stall, which begins once that memory is allocated. */
void *t_stalled_upload(cow_buf *buf, unsigned flags, cow_transfer **out);
void t_arrived(void *device, size_t size, uint64_t seed);
void *t_device_filled(size_t size, uint64_t seed);
cow_pin *t_pin(const cow_buf *buf);
/* Queue an upload as PyTorch would: one copy, from the buffer's own page-locked address. */
void t_foreign_upload(void *device, const cow_buf *buf);
/* Wait for it, check that its plan has @words, and release it. */
void t_finish(cow_transfer *transfer, const char *words);
/* Wait, without calling the GPU layer, until the region has this many buffers. */
void t_await_buffers(uint64_t count);

#endif
