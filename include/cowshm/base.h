/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What every part of the API uses. Include <cowshm.h>. */
#ifndef COWSHM_BASE_H
#define COWSHM_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define COW_API extern "C" __attribute__((visibility("default")))
#else
#define COW_API __attribute__((visibility("default")))
#endif

/* A process's attachment to a region of shared memory. */
typedef struct cow_region cow_region;

/* A handle on bytes. A tensor is a cow_buf with a description, which travels with it. */
typedef struct cow_buf cow_buf;

/**
 * cow_version() - The library's version, such as "0.1.0".
 */
COW_API const char *cow_version(void);

/**
 * cow_last_error() - Detail of this thread's last failure: what, on which object, which limit.
 *
 * Return: text that is valid until the thread's next call into the library; empty if none.
 */
COW_API const char *cow_last_error(void);

/**
 * cow_set_log() - Hear of what the library deals with by itself.
 * @log: gets one line for each repair, reaped member or fall back to a slower path; NULL for none.
 *
 * The library never prints. @log may run on any thread with locks held, so it must not call the
 * library.
 */
COW_API void cow_set_log(void (*log)(const char *message));

/**
 * cow_set_timeout() - Bound how long this thread waits for a member that is in its way.
 * @timeout_ms: for each wait, in the calls that have no timeout of their own; < 0, as at first, is
 *              for ever. A wait for a lock is never cut shorter than 20 ms.
 *
 * A member that is stopped inside a lock, by a signal, a debugger or a paused container, keeps it.
 * A call that needs that lock then gives -ETIMEDOUT and changes nothing, and cow_last_error() names
 * the member's pid. Releasing and closing never wait for it.
 *
 * Return: the value before, to set again afterwards.
 */
COW_API int cow_set_timeout(int timeout_ms);

#endif
