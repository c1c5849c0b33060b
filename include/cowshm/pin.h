/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Page-locking a buffer where it is, for a GPU or against swapping. Include <cowshm.h>. */
#ifndef COWSHM_PIN_H
#define COWSHM_PIN_H

#include <cowshm/base.h>

/* A page-lock in this process. A forked child does not inherit it, and may only release it. */
typedef struct cow_pin cow_pin;

/**
 * cow_pin_gpu() - Register the shared memory beneath @buf with CUDA, for all devices.
 * @device: whose primary context makes the registration.
 *
 * Afterwards the memory is inside one registration, as other CUDA code needs it to be. Transfers
 * by this library need no pin for a COW_PINNED buffer, and become direct for any other.
 *
 * Nothing is copied and @buf stays as it is. The pin is on the memory, and does not hold the
 * buffer or follow it to a copy. A pointer from cow_map() is itself page-locked only if the buffer
 * is COW_SHARED, or COW_PINNED with no other holder: cow_is_pinned() tells.
 *
 * A COW_PINNED buffer's registration outlasts the pin, until cow_region_trim(), so pinning the next
 * buffer in that place costs nothing. A copy by other code needs the pin, or cow_gpu_hold(), until
 * it has ended. Over 510 GiB is registered in pieces of that size, which such a copy cannot span.
 *
 * Call cow_map() first: a COW_PINNED buffer that is mapped in place and is not COW_SHARED never
 * lies across the border of a registration, and pinning it waits for nothing on the GPUs. Any other
 * may, and this call then replaces the registration. If that has a pin or a held buffer, or
 * cow_gpu_copy() has used it, the call first waits for all work on the GPUs, within
 * cow_set_timeout(). Meanwhile no other thread may start a copy from it, except by this library.
 *
 * Return: 0; -ENOTSUP if the bytes are in private memory, as those of a wrapped buffer or a small
 * mapped one are; -ETIMEDOUT; -EBUSY if it would have to wait during a graph capture; or as the
 * calls in <cowshm/gpu.h>.
 */
COW_API int cow_pin_gpu(const cow_buf *buf, int device, cow_pin **out);

/**
 * cow_pin_resident() - Keep the shared memory beneath @buf in RAM, with mlock(). It needs no GPU.
 *
 * Otherwise as cow_pin_gpu(). Pins may overlap: a page stays locked while any covers it.
 *
 * Return: 0, -ENOTSUP as cow_pin_gpu(), or -ENOMEM at RLIMIT_MEMLOCK.
 */
COW_API int cow_pin_resident(const cow_buf *buf, cow_pin **out);

/**
 * cow_pin_release() - Undo a pin, before or after its buffer's release. NULL is ignored.
 *
 * Ending a registration outside the COW_PINNED pool waits for all work on the GPUs. If that times
 * out, or a graph is being captured, a later call or cow_gpu_capture_end() ends it.
 */
COW_API void cow_pin_release(cow_pin *pin);

/**
 * cow_is_pinned() - Whether these bytes are inside one registration that this library made.
 */
COW_API bool cow_is_pinned(const void *data, size_t size);

#endif
