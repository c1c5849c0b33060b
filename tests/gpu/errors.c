/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Bad arguments, and a driver that fails. */
#include <unistd.h>

#include "gpu/rig.h"
#include "os/testing.h"

static const int64_t square[] = { 64, 64 }, across[] = { 1, 64 };

GPU_TEST(errors, bad_arguments_are_named)
{
	const struct cow_gpu_stream all = { 0, COW_GPU_ALL_STREAMS }, none = { 99 };
	char host[4096];
	struct cow_gpu_array device = t_bytes(t_device_alloc(4096), COW_ON_DEVICE);
	struct cow_gpu_array here = t_bytes(host, COW_ON_HOST),
			     stray = t_bytes(host, COW_ON_DEVICE);
	struct cow_gpu_array floats = { device.data, NULL, COW_FLOAT32, COW_ON_DEVICE };
	cow_buf *buf = t_buffer(region, 4096, 0, 1);
	struct cow_comparison result;
	cow_pin *pin;

	FAILS(cow_gpu_copy(&none, &device, &here, square, 2, 1, NULL), ENODEV, "no GPU 99");
	FAILS(cow_pin_gpu(buf, -1, &pin), ENODEV, "no GPU -1");
	FAILS(cow_gpu_copy(&all, &device, &here, square, 2, 1, NULL), EINVAL, "cow_gpu_hold");
	FAILS(cow_gpu_copy(&gpu, &stray, &here, square, 2, 1, NULL), EFAULT, "first byte");
	FAILS(cow_gpu_upload(&gpu, &here, buf, 1, 0, NULL), EINVAL, "not on the device");
	FAILS(cow_gpu_upload(&gpu, &device, buf, 1, 2, NULL), EINVAL, "unknown flags");
	FAILS(cow_gpu_upload(&gpu, &device, NULL, 1, 0, NULL), EINVAL, "NULL");
	FAILS(cow_gpu_download(&gpu, buf, &floats, 1, NULL), ENOTSUP, "float32 to uint8");
	FAILS(cow_gpu_compare(&gpu, &floats, &here, square, 2, 0, 0, &result), EINVAL, "uint8");
	FAILS(cow_gpu_compare(&gpu, &device, &here, square, 2, -1, 0, &result), EINVAL,
	      "tolerance");
	FAILS(cow_transfer_wait(NULL, 0), EINVAL, "NULL");
	/* A real driver may know the rest of the page that it took. */
	if (standin)
		FAILS(cow_gpu_upload(&gpu, &floats, buf, 1, 0, NULL), EFAULT, "last byte");
	COUNTED(launches, 0);
	cow_release(buf);
	t_device_free(device.data);
}

GPU_TEST(errors, no_elements_need_no_memory_and_are_equal)
{
	const int64_t empty[] = { 3, 0 };
	struct cow_gpu_array device = t_bytes(NULL, COW_ON_DEVICE),
			     host = t_bytes(NULL, COW_ON_HOST);
	struct cow_comparison result;
	cow_transfer *transfer;

	OK(cow_gpu_copy(NULL, &device, &host, empty, 2, 1, &transfer));
	t_finish(transfer, "nothing");
	OK(cow_gpu_compare(&gpu, &device, &host, empty, 2, 0, 0, &result));
	CHECK(!result.count && !result.failures && result.shape[0] == 3);
	FAILS(cow_gpu_compare(&gpu, &device, &host, empty, 1, 0, 0, &result), EINVAL, "NULL");
}

GPU_TEST(errors, stream_under_capture_is_refused)
{
	cow_buf *buf = t_buffer(region, 4096, COW_PINNED, 1);
	CUgraph graph;

	DRIVER(cuStreamBeginCapture, gpu.handle, CU_STREAM_CAPTURE_MODE_GLOBAL);
	FAILS(cow_gpu_hold(&gpu, buf, NULL), ENOTSUP, "captured");
	DRIVER(cuStreamEndCapture, gpu.handle, &graph);
	cow_release(buf);
}

GPU_TEST(devices, second_device_shares_the_registration_and_leaves_the_current_context)
{
	const int64_t shape[] = { 512, 512 }, turned[] = { 1, 512 }, size = 512 * 512;
	struct cow_gpu_array to = { NULL, turned, COW_UINT8, COW_ON_DEVICE };
	struct cow_gpu_stream second;
	struct cow_comparison result;
	struct cow_layout layout;
	CUcontext before, after;
	CUdeviceptr memory;
	cow_buf *buf;

	if (cow_gpu_count() < 2)
		cr_skip_test("there is only one GPU");
	buf = t_buffer(region, size, COW_PINNED, 1);
	t_arrived(t_upload(buf, 0, NULL), size, 1);
	t_gpu_stream(&second, 1);
	OK(TRY_ON(1, cuMemAlloc, &memory, size));
	to.data = (void *)memory;
	OK(cow_layout_init(&layout, COW_UINT8, shape, 2));
	OK(cow_tensor_describe(buf, &layout));
	t_gpu_enter(0);
	OK(BARE(cuCtxGetCurrent)(&before));
	OK(cow_gpu_upload(&second, &to, buf, 1, 0, NULL));
	OK(BARE(cuCtxGetCurrent)(&after));
	t_gpu_leave(CUDA_SUCCESS);
	CHECK(before == after);
	OK(cow_gpu_compare_tensor(&second, &to, buf, 0, 0, &result));
	EQUAL(result.failures, 0);
	to.strides = NULL;
	OK(cow_gpu_compare_tensor(&second, &to, buf, 0, 0, &result));
	CHECK(result.failures > size / 2 && result.nworst == COW_COMPARE_WORST);
	COUNTED(register_calls, 1);
	OK(TRY_ON(1, cuStreamSynchronize, second.handle));
	cow_release(buf);
}

GPU_TEST(devices, kernel_is_refused_an_array_on_another_device_until_there_is_peer_access)
{
	struct cow_gpu_array near = { NULL, across, COW_UINT8, COW_ON_DEVICE }, far, turned;
	struct cow_gpu_stream second;
	struct cow_comparison result;
	CUdeviceptr memory;
	CUcontext peer;
	cow_buf *buf;

	if (cow_gpu_count() < 2)
		cr_skip_test("there is only one GPU");
	t_gpu_stream(&second, 1);
	OK(TRY_ON(1, cuMemAlloc, &memory, 4096));
	near.data = t_device_filled(4096, 1);
	far = turned = t_bytes((void *)memory, COW_ON_DEVICE);
	turned.strides = across;
	OK(cow_tensor_alloc(region, COW_UINT8, square, 2, COW_PINNED, &buf));
	FAILS(cow_gpu_upload(NULL, &turned, buf, 1, 0, NULL), EFAULT, "cannot reach");
	FAILS(cow_gpu_download(&gpu, buf, &turned, 1, NULL), EFAULT, "cannot reach");
	FAILS(cow_gpu_copy(&gpu, &far, &near, square, 2, 1, NULL), EFAULT, "cannot reach");
	FAILS(cow_gpu_copy(&gpu, &near, &far, square, 2, 1, NULL), EFAULT, "cannot reach");
	FAILS(cow_gpu_compare(&gpu, &near, &far, square, 2, 0, 0, &result), EFAULT, "peer access");
	COUNTED(launches, 0);
	/* DMA needs no peer access. */
	OK(cow_gpu_upload(&gpu, &far, buf, 1, 0, NULL));
	OK(TRY_ON(1, cuCtxGetCurrent, &peer));
	if (!TRY_ON(0, cuCtxEnablePeerAccess, peer, 0)) {
		OK(cow_gpu_copy(&gpu, &far, &near, square, 2, 1, NULL));
		OK(cow_gpu_compare(&gpu, &near, &far, square, 2, 0, 0, &result));
		EQUAL(result.failures, 0);
	}
	t_arrived(near.data, 4096, 1);
	cow_release(buf);
}

/* One of each route that takes resources. Gives the first error. */
static int use_everything(void *memory)
{
	struct cow_gpu_array device = { memory, across, COW_UINT8, COW_ON_DEVICE };
	struct cow_comparison result = { 0 };
	cow_transfer *transfer = NULL;
	cow_buf *buf, *back = NULL;
	cow_pin *pin = NULL;
	int err = cow_tensor_alloc(region, COW_UINT8, square, 2, COW_PINNED, &buf);

	if (err)
		return err;
	t_fill(t_mutable(buf), 4096, 1);
	err = cow_gpu_upload(&gpu, &device, buf, 1, 0, &transfer)		?:
		      cow_transfer_wait(transfer, -1)				?:
		      cow_gpu_compare_tensor(&gpu, &device, buf, 0, 0, &result) ?:
		      cow_tensor_alloc(region, COW_UINT8, square, 2, 0, &back)	?:
		      cow_gpu_download(&gpu, back, &device, 1, NULL)		?:
		      cow_pin_gpu(back, 0, &pin);
	CHECK(err || (!result.failures && t_holds(back, 1)));
	cow_pin_release(pin);
	cow_transfer_release(transfer);
	cow_release(back);
	cow_release(buf);
	return err;
}

/* Each failure in a process of its own, so that first use fails too. Gives whether one happened. */
static bool fail_once(unsigned nth, bool in_driver)
{
	bool *happened = t_shared(sizeof(bool));
	pid_t child;

	IN_CHILD (child) {
		void *memory;
		int err;

		t_rig_start();
		memory = t_device_alloc(4096);
		CHECK(cow_gpu_count() > 0);
		standin->fail_in = in_driver ? (int)nth : 0;
		cw_testing_fail(in_driver ? 0 : nth);
		err = use_everything(memory);
		*happened = !cw_testing_fail(0) && !standin->fail_in;
		standin->fail_in = 0;
		CHECK(!err || *happened);
		CHECK(!err || !in_driver ||
		      (err == -ENOMEM && t_error_says("CUDA_ERROR_OUT_OF_MEMORY")));
		OK(use_everything(memory));
		CHECK(standin->modules == 1 && standin->pools == 1);
		t_rig_done();
	}
	t_join(child);
	return *happened;
}

Test(errors, every_cuda_error_has_its_name_and_leaks_nothing)
{
	unsigned nth = 1;

	t_gpu_load();
	NEED_STANDIN("fail on request");
	while (fail_once(nth, true))
		nth++;
	CHECK(nth > 30);
}

Test(errors, every_failure_of_the_host_leaks_nothing)
{
	unsigned nth = 1;

	t_gpu_load();
	NEED_STANDIN("count what is left");
	while (fail_once(nth, false))
		nth++;
	CHECK(nth > 5);
}

STALL_TEST(errors, fault_of_the_context_is_reported_and_lets_go_of_the_buffers)
{
	struct cow_gpu_array to;
	cow_transfer *transfer;
	cow_buf *buf;

	NEED_STANDIN("have a fault on request");
	buf = t_buffer(region, MIB, COW_PINNED, 1);
	to = t_bytes(t_stalled_upload(buf, 0, &transfer), COW_ON_DEVICE);
	OK(cow_gpu_upload(&gpu, &to, buf, 1, 0, NULL));
	__atomic_store_n(&standin->fault, CUDA_ERROR_ILLEGAL_ADDRESS, __ATOMIC_RELAXED);
	FAILS(cow_transfer_wait(transfer, -1), EIO, "CUDA_ERROR_ILLEGAL_ADDRESS");
	FAILS(cow_gpu_hold(&gpu, buf, NULL), EIO, "CUDA_ERROR_ILLEGAL_ADDRESS");
	cow_transfer_release(transfer);
	cow_release(buf);
}

Test(errors, driver_that_does_not_start_gives_enodev_with_its_error)
{
	t_gpu_load();
	NEED_STANDIN("fail on request");
	standin->init_result = CUDA_ERROR_NO_DEVICE;
	for (int again = 0; again < 2; again++)
		FAILS(cow_gpu_count(), ENODEV, "cuInit: CUDA_ERROR_NO_DEVICE");
}

GPU_TEST(rig, watchdog_ends_a_wait_for_the_stalled_stream)
{
	t_stall(&gpu);
	CHECK(alarm(1) > 0);
	DRIVER(cuStreamSynchronize, gpu.handle);
	CHECK(t_stall_overran);
	t_stall_overran = 0;
}

GPU_TEST(devices, asking_for_a_device_makes_no_context)
{
	struct cow_gpu_stream second;
	CUdeviceptr memory;

	if (cow_gpu_count() < 2)
		cr_skip_test("there is only one GPU");
	CHECK(cow_gpu_active(0) && !cow_gpu_active(1) && !cow_gpu_active(1) && !cow_gpu_active(-1));
	t_gpu_stream(&second, 1);
	OK(TRY_ON(1, cuMemAlloc, &memory, 4096));
	CHECK(cow_gpu_active(1));
	EQUAL(cow_gpu_device_of((char *)memory + 100), 1);
	FAILS(cow_gpu_device_of(&memory), EFAULT, "not in memory that CUDA knows");
}
