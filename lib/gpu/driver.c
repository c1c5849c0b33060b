/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "gpu/driver.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>

#include "gpu/ranges.h"
#include "os/memory.h"
#include "region/region.h"

#define TEXT(name) #name
#define SYMBOL(name) { TEXT(name), offsetof(struct cw_cuda, name) },
#define KERNEL_NAME(name, argument) "cw_" #name,

/* What nvcc made of kernels.cu. */
__asm__(".pushsection .rodata\n.balign 64\n.hidden cw_kernel_image\n"
	"cw_kernel_image: .incbin \"lib/gpu/kernels.fatbin\"\n.popsection");
extern const char cw_kernel_image[] __attribute__((visibility("hidden")));

struct cw_cuda cw_cuda;

static struct {
	bool touched;	/* the driver has been loaded, by this process or by an ancestor */
	unsigned forks; /* cw_forks() at that time */
	int count;	/* of devices; 0 with a reason */
	char reason[512];
	struct cw_device *devices;
} driver;

int cw_cuda_failed(const char *call, CUresult result)
{
	const char *name = NULL;

	cw_cuda.cuGetErrorName(result, &name);
	return cw_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ENOMEM : EIO, "%s: %s (%d)", call,
		       name ?: "unknown CUDA error", result);
}

static int find_devices(void)
{
	static const struct {
		const char *name;
		size_t offset;
	} symbols[] = { CW_CUDA_CALLS(SYMBOL) };
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
	int count = 0, err;

	if (!library)
		return cw_fail(ENODEV, "the CUDA driver is not installed: %s", dlerror());
	for (size_t i = 0; i < CW_COUNT(symbols); i++)
		if (!(*(void **)((char *)&cw_cuda + symbols[i].offset) =
			      dlsym(library, symbols[i].name)))
			return cw_fail(ENODEV, "the CUDA driver is too old to have %s",
				       symbols[i].name);
	*(void **)&cw_cuda.record_context = dlsym(library, "cuCtxRecordEvent");
	driver.forks = cw_forks();
	cw_release(&driver.touched, true);
	if ((err = CU(cuInit, 0)) || (err = CU(cuDeviceGetCount, &count)))
		return err;
	if (count < 1)
		return cw_fail(ENODEV, "the CUDA driver has no device");
	driver.devices = cw_os_calloc(count, sizeof(*driver.devices));
	if (!driver.devices)
		return -ENOMEM;
	for (int i = 0; i < count; i++)
		pthread_mutex_init(&driver.devices[i].lock, NULL);
	cw_release(&driver.count, count);
	return 0;
}

static void load(void)
{
	if (find_devices())
		snprintf(driver.reason, sizeof(driver.reason), "%s", cow_last_error());
}

int cw_cuda_unforked(void)
{
	if (cw_acquire(&driver.touched) && driver.forks != cw_forks())
		return cw_fail(ENODEV, "no GPU: this process was forked after CUDA was first used");
	return 0;
}

int cow_gpu_count(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int err = cw_cuda_unforked();

	if (err)
		return err;
	pthread_once(&once, load);
	return driver.count ?: cw_fail(ENODEV, "no GPU: %s", driver.reason);
}

static int retain(struct cw_device *device, int ordinal)
{
	CUcontext context;
	int err;

	if ((err = CU(cuDeviceGet, &device->handle, ordinal)) ||
	    (err = CU(cuDeviceGetAttribute, &device->max_pitch, CU_DEVICE_ATTRIBUTE_MAX_PITCH,
		      device->handle)) ||
	    (err = CU(cuDeviceGetAttribute, &device->processors,
		      CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device->handle)) ||
	    (err = CU(cuDevicePrimaryCtxRetain, &context, device->handle)))
		return err;
	cw_release(&device->context, context);
	return 0;
}

int cw_visit_device(struct cw_visit *visit, struct cw_device *device)
{
	int err = CU(cuCtxPushCurrent, device->context);

	/* Otherwise a query or an allocation here would spoil another thread's stream capture. */
	*visit = (struct cw_visit){ device, NULL, CU_STREAM_CAPTURE_MODE_RELAXED };
	if (!err)
		cw_cuda.cuThreadExchangeStreamCaptureMode(&visit->mode);
	return err;
}

void cw_visit_end(struct cw_visit *visit)
{
	CUcontext ours;

	cw_cuda.cuThreadExchangeStreamCaptureMode(&visit->mode);
	cw_cuda.cuCtxPopCurrent(&ours);
}

int cw_cuda_has_device(int ordinal)
{
	int count = cow_gpu_count();

	if (count > 0 && (ordinal < 0 || ordinal >= count))
		return cw_fail(ENODEV, "no GPU %d: the devices are 0 to %d", ordinal, count - 1);
	return MIN(count, 0);
}

static int visit_ordinal(struct cw_visit *visit, int ordinal)
{
	int err = cw_cuda_has_device(ordinal);
	struct cw_device *device;

	if (err)
		return err;
	device = &driver.devices[ordinal];
	if (!cw_acquire(&device->context)) {
		pthread_mutex_lock(&device->lock);
		err = device->context ? 0 : retain(device, ordinal);
		pthread_mutex_unlock(&device->lock);
	}
	return err ? err : cw_visit_device(visit, device);
}

int cw_visit_stream(struct cw_visit *visit, const struct cow_gpu_stream *stream)
{
	CUstreamCaptureStatus status;
	int err = visit_ordinal(visit, stream ? stream->device : 0);

	if (err)
		return err;
	visit->stream = stream ? stream->handle : NULL;
	if (visit->stream == COW_GPU_ALL_STREAMS)
		return 0;
	err = CU(cuStreamIsCapturing, visit->stream, &status);
	if (!err && status != CU_STREAM_CAPTURE_STATUS_NONE)
		err = cw_fail(ENOTSUP,
			      "the stream is being captured, and a graph cannot hold buffers");
	if (err)
		cw_visit_end(visit);
	return err;
}

/* A pool of its own, so that what it keeps between transfers is bounded and changes no setting. */
static int make_pool(struct cw_device *device)
{
	CUmemPoolProps properties = {
		.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
		.location = { CU_MEM_LOCATION_TYPE_DEVICE, (int)(device - driver.devices) },
	};
	cuuint64_t keep = 2 * CW_SCRATCH_SIZE;
	CUmemoryPool pool;
	int err = CU(cuMemPoolCreate, &pool, &properties);

	if (err)
		return err;
	err = CU(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep);
	if (err)
		cw_cuda.cuMemPoolDestroy(pool);
	else
		cw_release(&device->pool, pool);
	return err;
}

static int load_kernels(struct cw_device *device)
{
	static const char *const names[] = { CW_KERNELS(KERNEL_NAME) };
	CUmodule module;
	int err = CU(cuModuleLoadData, &module, cw_kernel_image);

	if (err)
		return cw_fail(-err, "load kernels built with CUDA %d.%d: %s", CUDA_VERSION / 1000,
			       CUDA_VERSION % 1000 / 10, cow_last_error());
	for (int i = 0; i < CW_KERNEL_COUNT && !err; i++)
		err = CU(cuModuleGetFunction, &device->kernels[i], module, names[i]);
	if (err || (err = make_pool(device)))
		cw_cuda.cuModuleUnload(module);
	return err;
}

int cw_visit_need_kernels(const struct cw_visit *visit)
{
	struct cw_device *device = visit->device;
	int err;

	if (cw_acquire(&device->pool))
		return 0;
	pthread_mutex_lock(&device->lock);
	err = device->pool ? 0 : load_kernels(device);
	pthread_mutex_unlock(&device->lock);
	return err;
}

/* The driver knows every device's memory, but a kernel reaches another's only with peer access. */
static CUresult ask_reach(uint64_t address)
{
	CUdeviceptr seen;
	CUresult result =
		cw_cuda.cuPointerGetAttribute(&seen, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address);

	return result || seen == address ? result : CUDA_ERROR_INVALID_VALUE;
}

/* A kernel that strays would end the whole context, and with it the caller's other work. */
int cw_visit_check_range(uint64_t lowest, uint64_t span, bool by_kernel)
{
	for (int end = 0; end < 2; end++) {
		uint64_t address = lowest + end * (span - 1);
		unsigned type;
		CUresult result = cw_cuda.cuPointerGetAttribute(
			&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);

		if (result == CUDA_ERROR_INVALID_VALUE)
			return cw_fail(EFAULT,
				       "the %s byte of a device array, %#" PRIx64
				       ", is not in memory that CUDA knows",
				       end ? "last" : "first", address);
		if (!result && by_kernel &&
		    (result = ask_reach(address)) == CUDA_ERROR_INVALID_VALUE)
			return cw_fail(
				EFAULT,
				"the stream's device cannot reach the array at %#" PRIx64
				": use a stream of the array's device, or enable peer access",
				address);
		if (result)
			return cw_cuda_check("cuPointerGetAttribute", result);
	}
	return 0;
}

int cw_cuda_register(int ordinal, char *start, size_t size)
{
	struct cw_visit visit;
	int err = visit_ordinal(&visit, ordinal);

	if (err)
		return err;
	err = CU(cuMemHostRegister, start, size, CU_MEMHOSTREGISTER_PORTABLE);
	cw_visit_end(&visit);
	return err;
}

void cw_cuda_unregister(int ordinal, char *start)
{
	struct cw_visit visit;
	int err = visit_ordinal(&visit, ordinal);

	if (!err) {
		err = CU(cuMemHostUnregister, start);
		cw_visit_end(&visit);
	}
	if (err)
		cw_log("a registration may be left: %s", cow_last_error());
}

bool cow_gpu_active(int device)
{
	unsigned flags;
	CUdevice handle;
	int active = 0;

	if (!cw_cuda_has_device(device) && !cw_cuda.cuDeviceGet(&handle, device))
		cw_cuda.cuDevicePrimaryCtxGetState(handle, &flags, &active);
	return active;
}

int cow_gpu_device_of(const void *address)
{
	int device = cow_gpu_count();
	CUresult result;

	if (device < 0)
		return device;
	result = cw_cuda.cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
					       (CUdeviceptr)address);
	if (result == CUDA_ERROR_INVALID_VALUE)
		return cw_fail(EFAULT, "%p is not in memory that CUDA knows", address);
	return cw_cuda_check("cuPointerGetAttribute", result) ?: device;
}

static bool about_capture(CUresult result)
{
	return result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
	       result <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
}

/*
 * A call on a whole context spoils every graph capture in it, so first ask all that can be asked.
 * The legacy stream knows of captures on blocking streams. Without @event, this waits.
 */
static int mark_or_wait(const struct cw_visit *visit, CUevent event)
{
	CUstreamCaptureStatus status;
	int err = cw_whole_context_begin();
	CUresult result;

	if (err)
		return err;
	result = cw_cuda.cuStreamIsCapturing(CU_STREAM_LEGACY, &status);
	if (!about_capture(result))
		result = event ? cw_cuda.record_context(visit->device->context, event) :
				 cw_cuda.cuCtxSynchronize();
	cw_whole_context_end();
	if (about_capture(result))
		return cw_fail(EBUSY, "the GPU cannot be waited for during a graph capture");
	/* Any other error of a wait is the context's own, which then has no work left. */
	return event ? cw_cuda_check("cuCtxRecordEvent", result) : 0;
}

/* A driver that cannot mark a whole context's work can wait for it. A fresh event is complete. */
int cw_visit_mark_all(const struct cw_visit *visit, CUevent event)
{
	int err = mark_or_wait(visit, cw_cuda.record_context ? event : NULL);

	return err && err != -EBUSY ? mark_or_wait(visit, NULL) : err;
}

int cw_visit_drain(const struct cw_visit *visit, uint64_t deadline)
{
	unsigned turns = 0;
	CUevent event;
	int err;

	if (cw_cuda.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING))
		return mark_or_wait(visit, NULL);
	err = cw_visit_mark_all(visit, event);
	cw_add(&cw_stalled_threads, 1);
	for (; !err && cw_cuda.cuEventQuery(event) == CUDA_ERROR_NOT_READY; cw_os_backoff(&turns))
		if (cw_os_now_ns() >= deadline)
			err = cw_fail(ETIMEDOUT, "timed out: the work on GPU %d has not ended",
				      (int)(visit->device - driver.devices));
	cw_sub(&cw_stalled_threads, 1);
	cw_cuda.cuEventDestroy(event);
	return err;
}

/* Also the devices that only other code uses. */
int cw_cuda_drain(void)
{
	uint64_t deadline = cw_timeout_for_member();
	int err = 0;

	for (int ordinal = 0; ordinal < driver.count && !err; ordinal++) {
		struct cw_visit visit;

		if (!cow_gpu_active(ordinal) || (err = visit_ordinal(&visit, ordinal)))
			continue;
		err = cw_visit_drain(&visit, deadline);
		cw_visit_end(&visit);
	}
	return err;
}

void cow_gpu_trim(void)
{
	int count = cw_cuda_unforked() ? 0 : cw_acquire(&driver.count);

	/* Freeing page-locked memory waits for the whole context. */
	if (cw_whole_context_begin())
		return;
	for (int ordinal = 0; ordinal < count; ordinal++) {
		struct cw_device *device = &driver.devices[ordinal];
		struct cw_visit visit;

		if (!cw_acquire(&device->context) || cw_visit_device(&visit, device))
			continue;
		cw_staging_trim(&visit);
		if (cw_acquire(&device->pool))
			cw_cuda.cuMemPoolTrimTo(device->pool, 0);
		cw_visit_end(&visit);
	}
	cw_whole_context_end();
}
