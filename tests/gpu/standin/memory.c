/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Device memory, page-locked host memory, and copies between them. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "gpu/standin/internal.h"

/* Fresh memory is not zero. */
#define LITTER 0xa5

enum kind {
	DEVICE,
	POOLED,
	HOST_ALLOCATED,
	HOST_REGISTERED
};

struct block {
	struct block *next;
	enum kind kind;
	uint64_t address, size;
	char *bytes;	   /* of device memory; NULL until a stream has allocated it */
	CUcontext context; /* NULL if it is portable */
	int device;
};

struct CUmemPoolHandle_st {
	int device;
};

static struct block *blocks, *recent[2];
/* Beyond any address of the host's. */
static uint64_t next_address = UINT64_C(1) << 58;

static struct block *overlapping(uint64_t address, uint64_t size)
{
	struct block *block = blocks;

	while (block &&
	       (address >= block->address + block->size || block->address >= address + size))
		block = block->next;
	return block;
}

static bool contains(const struct block *block, uint64_t address, uint64_t size)
{
	return block && address >= block->address && address + size <= block->address + block->size;
}

static struct block *add(enum kind kind, uint64_t address, uint64_t size)
{
	struct block *block = malloc(sizeof(*block));

	*block = (struct block){ blocks, kind, address ?: next_address, size, NULL, current() };
	block->device = (int)(current() - context_of(0));
	cow_standin.taken_behind_stall += kind != POOLED && any_stream_stalled();
	next_address += address ? 0 : roundup(size + 4096, 512);
	return blocks = block;
}

static struct block *find(enum kind kind, uint64_t address)
{
	struct block *block = overlapping(address, 1);

	return block && block->kind == kind && block->address == address ? block : NULL;
}

static void drop(struct block *block)
{
	struct block **link = &blocks;

	if (block->kind >= HOST_ALLOCATED && queued_work_needs((void *)block->address))
		undefined("page-locked memory is given up while a copy needs it");
	while (*link != block)
		link = &(*link)->next;
	*link = block->next;
	recent[0] = recent[1] = NULL;
	free(block->bytes);
	free(block);
}

static char *littered(size_t size)
{
	void *bytes;

	if (posix_memalign(&bytes, 512, size))
		undefined("the host has no room for %zu bytes", size);
	return memset(bytes, LITTER, size);
}

void *reach(uint64_t address, size_t size)
{
	struct block *block = recent[!contains(recent[0], address, size)];

	if (!contains(block, address, size)) {
		block = overlapping(address, 1);
		if (!contains(block, address, size) || block->kind > POOLED || !block->bytes)
			undefined("illegal address: %zu bytes at %#llx", size,
				  (unsigned long long)address);
		recent[1] = recent[0];
		recent[0] = block;
	}
	return block->bytes + (address - block->address);
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address)
{
	const struct block *block;

	ENTER(INIT);
	block = overlapping(address, 1);
	if (block && attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) {
		if (!current())
			return CUDA_ERROR_INVALID_CONTEXT;
		if (block->context && block->context != current() &&
		    block->context != current()->peer)
			return CUDA_ERROR_INVALID_VALUE;
		*(CUdeviceptr *)data = address;
		return CUDA_SUCCESS;
	}
	if (block && attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
		*(int *)data = block->device;
		return CUDA_SUCCESS;
	}
	if (!block || attribute != CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
		return CUDA_ERROR_INVALID_VALUE;
	*(unsigned *)data = block->kind > POOLED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
	return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
	ENTER(WORK | UNSAFE);
	if (!size)
		return CUDA_ERROR_INVALID_VALUE;
	add(DEVICE, 0, size)->bytes = littered(size);
	*address = blocks->address;
	return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address)
{
	ENTER(CONTEXT);
	if (!find(DEVICE, address))
		return CUDA_ERROR_INVALID_VALUE;
	drop(find(DEVICE, address));
	return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
	ENTER(FALLIBLE);
	if (properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
	    properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
	    !context_of(properties->location.id))
		return CUDA_ERROR_INVALID_VALUE;
	*pool = malloc(sizeof(**pool));
	(*pool)->device = properties->location.id;
	cow_standin.pools++;
	return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
	ENTER(INIT);
	free(pool);
	cow_standin.pools--;
	return CUDA_SUCCESS;
}

/* Pools here keep nothing, so these two only check. */
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
	ENTER(FALLIBLE);
	return pool && value && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ?
		       CUDA_SUCCESS :
		       CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
	ENTER(INIT);
	(void)keep;
	return pool ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static bool allocate_now(struct work *work)
{
	struct block *block = find(POOLED, work->address);

	block->bytes = littered(block->size);
	cow_standin.pool_bytes += (int64_t)block->size;
	cow_standin.most_pool_bytes = MAX(cow_standin.most_pool_bytes, cow_standin.pool_bytes);
	return true;
}

static bool free_now(struct work *work)
{
	struct block *block = find(POOLED, work->address);

	if (!block || !block->bytes)
		undefined("memory is freed twice, or before it is allocated");
	cow_standin.pool_bytes -= (int64_t)block->size;
	drop(block);
	return true;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
				 CUstream stream)
{
	CUresult result;

	ENTER(WORK);
	if (context_of(pool->device) != current())
		undefined("scratch is taken from another device");
	*address = add(POOLED, 0, size)->address;
	result = enqueue(stream, (struct work){ .run = allocate_now, .address = *address });
	if (result)
		drop(blocks);
	return result;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
	ENTER(CONTEXT | LIVING);
	return enqueue(stream, (struct work){ .run = free_now, .address = address });
}

CUresult cuMemHostAlloc(void **memory, size_t size, unsigned flags)
{
	ENTER(WORK | UNSAFE);
	*memory = littered(size);
	add(HOST_ALLOCATED, (uintptr_t)*memory, size)->bytes = *memory;
	blocks->context = flags & CU_MEMHOSTALLOC_PORTABLE ? NULL : current();
	cow_standin.host_bytes += (int64_t)size;
	cow_standin.host_allocs++;
	return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory)
{
	struct block *block;

	ENTER(CONTEXT | UNSAFE);
	block = find(HOST_ALLOCATED, (uintptr_t)memory);
	if (!block)
		return CUDA_ERROR_INVALID_VALUE;
	cow_standin.host_bytes -= (int64_t)block->size;
	drop(block);
	return CUDA_SUCCESS;
}

/*
 * As a long-term pin does, this touches every page for writing: it copies those of a private
 * mapping, and fails on read-only ones. And it takes the worst that a driver may do about fork.
 */
CUresult cuMemHostRegister(void *memory, size_t size, unsigned flags)
{
	ENTER(WORK | UNSAFE);
	if ((cow_standin.fail_register && !--cow_standin.fail_register) ||
	    size >= (size_t)cow_standin.registration_limit)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (overlapping((uintptr_t)memory, size))
		return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
	if (!size || madvise(memory, size, MADV_POPULATE_WRITE) ||
	    madvise(memory, size, MADV_DONTFORK))
		return CUDA_ERROR_INVALID_VALUE;
	add(HOST_REGISTERED, (uintptr_t)memory, size)->context =
		flags & CU_MEMHOSTREGISTER_PORTABLE ? NULL : current();
	cow_standin.registrations++;
	cow_standin.register_calls++;
	cow_standin.registered_bytes += (int64_t)size;
	return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *memory)
{
	struct block *block;

	ENTER(CONTEXT | UNSAFE);
	block = find(HOST_REGISTERED, (uintptr_t)memory);
	if (!block)
		return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
	if (madvise(memory, block->size, MADV_DOFORK))
		undefined("registered memory has been unmapped");
	cow_standin.registrations--;
	cow_standin.registered_bytes -= (int64_t)block->size;
	drop(block);
	return CUDA_SUCCESS;
}

/* One side of a copy. */
struct end {
	bool host;
	uint64_t address, pitch, height;
};

static struct end end_of(const CUDA_MEMCPY3D *copy, bool to)
{
	if (to)
		return (struct end){ copy->dstMemoryType == CU_MEMORYTYPE_HOST,
				     copy->dstMemoryType == CU_MEMORYTYPE_HOST ?
					     (uintptr_t)copy->dstHost :
					     copy->dstDevice,
				     copy->dstPitch, copy->dstHeight };
	return (struct end){ copy->srcMemoryType == CU_MEMORYTYPE_HOST,
			     copy->srcMemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)copy->srcHost :
									 copy->srcDevice,
			     copy->srcPitch, copy->srcHeight };
}

static uint64_t offset_of(struct end end, size_t slice, size_t row)
{
	return (slice * end.height + row) * end.pitch;
}

static char *row_of(struct end end, size_t slice, size_t row, size_t width)
{
	uint64_t address = end.address + offset_of(end, slice, row);

	return end.host ? (char *)address : reach(address, width);
}

static bool copy_now(struct work *work)
{
	size_t width = work->copy.WidthInBytes;

	for (size_t slice = 0; slice < work->copy.Depth; slice++) {
		for (size_t row = 0; row < work->copy.Height; row++) {
			char *to = row_of(end_of(&work->copy, true), slice, row, width);
			const char *from = row_of(end_of(&work->copy, false), slice, row, width);

			if (to < from + width && from < to + width)
				undefined("the two sides of a copy overlap");
			memcpy(to, from, width);
		}
	}
	return true;
}

/* Pageable memory is copied at once, after the stream's earlier work. */
static CUresult submit(const CUDA_MEMCPY3D *copy, CUstream stream, bool async)
{
	int64_t bytes = (int64_t)(copy->WidthInBytes * copy->Height * copy->Depth);
	struct work work = { .run = copy_now, .copy = *copy };
	const struct block *locked = NULL;
	bool pageable = false;
	CUresult result;

	for (int to = 0; to < 2; to++) {
		struct end end = end_of(copy, to);
		uint64_t span =
			offset_of(end, copy->Depth - 1, copy->Height - 1) + copy->WidthInBytes;
		const struct block *block = overlapping(end.address, span);

		if ((block || !end.host) &&
		    (!contains(block, end.address, span) || end.host != (block->kind > POOLED)))
			return CUDA_ERROR_INVALID_VALUE;
		if (!end.host)
			continue;
		pageable = !block || (block->context && block->context != current());
		locked = pageable ? NULL : block;
	}
	work.host = locked ? (void *)locked->address : NULL;
	result = enqueue(stream, work);
	if (result || !async)
		return result ?: finish(stream);
	if (locked)
		*(locked->kind == HOST_REGISTERED ? &cow_standin.bytes_from_registered :
						    &cow_standin.bytes_from_allocated) += bytes;
	cow_standin.pageable_async_copies += pageable;
	return pageable ? finish(stream) : CUDA_SUCCESS;
}

static CUresult submit_run(void *to_host, CUdeviceptr to, const void *from_host, CUdeviceptr from,
			   size_t size, CUstream stream, bool async)
{
	const CUDA_MEMCPY3D copy = {
		.srcMemoryType = from_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
		.srcHost = from_host,
		.srcDevice = from,
		.dstMemoryType = to_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
		.dstHost = to_host,
		.dstDevice = to,
		.WidthInBytes = size,
		.Height = 1,
		.Depth = 1,
	};

	ENTER(WORK);
	return submit(&copy, stream, async);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size)
{
	return submit_run(NULL, to, from, 0, size, NULL, false);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size)
{
	return submit_run(to, 0, NULL, from, size, NULL, false);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
	return submit_run(NULL, to, from, 0, size, stream, true);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
	return submit_run(to, 0, NULL, from, size, stream, true);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
	return submit_run(NULL, to, NULL, from, size, stream, true);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream stream)
{
#define END(side)                                                                   \
	.side##XInBytes = copy->side##XInBytes, .side##Y = copy->side##Y,           \
	.side##MemoryType = copy->side##MemoryType, .side##Host = copy->side##Host, \
	.side##Device = copy->side##Device, .side##Pitch = copy->side##Pitch,       \
	.side##Height = copy->Height
	const CUDA_MEMCPY3D slice = { END(src), END(dst), .WidthInBytes = copy->WidthInBytes,
				      .Height = copy->Height, .Depth = 1 };

	return cuMemcpy3DAsync(&slice, stream);
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *copy, CUstream stream)
{
	ENTER(WORK);
	if (copy->srcXInBytes | copy->srcY | copy->srcZ | copy->dstXInBytes | copy->dstY |
	    copy->dstZ)
		undefined("origins other than 0 are not modelled");
	for (int to = 0; to < 2; to++) {
		struct end end = end_of(copy, to);

		if (end.pitch < copy->WidthInBytes || end.pitch > (uint64_t)cow_standin.max_pitch ||
		    end.height < copy->Height || copy->srcLOD || copy->dstLOD)
			return CUDA_ERROR_INVALID_VALUE;
	}
	cow_standin.pitched_copies++;
	return submit(copy, stream, true);
}
