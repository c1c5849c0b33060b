/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Each device's ring of page-locked staging memory: bounded, reused, and shared by all threads. */
#include "gpu/driver.h"
#include "os/wait.h"

/* An event that fails has no DMA left behind it either. */
static bool idle(const struct cw_staging *slot)
{
	return cw_cuda.cuEventQuery(slot->event) != CUDA_ERROR_NOT_READY;
}

/* Locked. The slot that was used longest ago if it is idle, else a new one, else that one. */
static struct cw_staging *choose(struct cw_staging *slots, int count, bool wait)
{
	struct cw_staging *oldest = NULL, *empty = NULL;

	for (struct cw_staging *slot = slots; slot < slots + count; slot++) {
		if (slot->taken)
			continue;
		if (!slot->memory)
			empty = slot;
		else if (!oldest || slot->turn < oldest->turn)
			oldest = slot;
	}
	if (oldest && idle(oldest))
		return oldest;
	if (empty)
		return empty;
	/* One stream that stands still should not hold up the others. */
	for (struct cw_staging *slot = slots; slot < slots + count; slot++)
		if (!slot->taken && slot != oldest && idle(slot))
			return slot;
	return wait ? oldest : NULL;
}

static int fill(struct cw_staging *slot, size_t size)
{
	void *memory;
	int err = CU(cuEventCreate, &slot->event, CU_EVENT_DISABLE_TIMING);

	if (err)
		return err;
	err = CU(cuMemHostAlloc, &memory, size, 0);
	if (err)
		cw_cuda.cuEventDestroy(slot->event);
	else
		slot->memory = memory;
	return err;
}

int cw_staging_take(const struct cw_visit *visit, size_t size, bool wait, struct cw_staging **out)
{
	struct cw_device *device = visit->device;
	bool small = size <= CW_SMALL_SLOT_SIZE;
	struct cw_staging *slot;
	unsigned turns = 0;
	int err;

	for (;; cw_os_backoff(&turns)) {
		pthread_mutex_lock(&device->lock);
		slot = small ? choose(device->slots + CW_SLOTS, CW_SMALL_SLOTS, wait) :
			       choose(device->slots, CW_SLOTS, wait);
		if (slot)
			slot->taken = true;
		pthread_mutex_unlock(&device->lock);
		if (slot)
			break;
		if (!wait)
			return -EAGAIN;
	}
	err = slot->memory ? CU(cuEventSynchronize, slot->event) :
			     fill(slot, small ? CW_SMALL_SLOT_SIZE : CW_SLOT_SIZE);
	if (err)
		cw_staging_give(visit, slot);
	else
		*out = slot;
	return err;
}

int cw_staging_mark(const struct cw_visit *visit, struct cw_staging *slot)
{
	int err = CU(cuEventRecord, slot->event, visit->stream);

	if (err)
		cw_cuda.cuStreamSynchronize(visit->stream);
	return err;
}

void cw_staging_give(const struct cw_visit *visit, struct cw_staging *slot)
{
	pthread_mutex_lock(&visit->device->lock);
	slot->turn = ++visit->device->turns;
	slot->taken = false;
	pthread_mutex_unlock(&visit->device->lock);
}

void cw_staging_trim(const struct cw_visit *visit)
{
	struct cw_device *device = visit->device;

	pthread_mutex_lock(&device->lock);
	for (struct cw_staging *slot = device->slots;
	     slot < device->slots + CW_COUNT(device->slots); slot++) {
		if (slot->taken || !slot->memory || !idle(slot))
			continue;
		cw_cuda.cuMemFreeHost(slot->memory);
		cw_cuda.cuEventDestroy(slot->event);
		slot->memory = NULL;
	}
	pthread_mutex_unlock(&device->lock);
}
