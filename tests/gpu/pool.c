/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The pinned pool, and pinning in place. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu/rig.h"

static void upload_and_release(cow_buf *buf, uint64_t seed)
{
	cow_transfer *transfer;
	void *device = t_upload(buf, 0, &transfer);

	t_finish(transfer, "flat DMA");
	t_arrived(device, cow_size(buf), seed);
	cow_release(buf);
}

static void copy_as_other_code_does(const cow_buf *buf, uint64_t seed)
{
	void *device = t_device_alloc(cow_size(buf));

	t_foreign_upload(device, buf);
	t_arrived(device, cow_size(buf), seed);
}

GPU_TEST(pool, batches_of_forked_workers_go_up_with_no_host_copy_and_one_registration)
{
	const size_t size = 5 * MIB + 1;
	cow_ticket *ticket = t_shared(sizeof(*ticket));
	pid_t worker;

	for (int batch = 0; batch < 5; batch++) {
		IN_CHILD (worker) {
			OK(cow_give(t_buffer(region, size, COW_PINNED, batch), 0, ticket));
		}
		t_join(worker);
		upload_and_release(t_import(region, ticket), batch);
	}
	COUNTED(register_calls, 1);
	COUNTED(bytes_from_registered, 5 * size);
	COUNTED(bytes_from_allocated, 0);
	EQUAL(t_stat(region, COW_STAT_COPIED), 0);
}

GPU_TEST(pool, large_request_costs_within_one_percent_and_can_be_given_back)
{
	const size_t size = (standin ? 201 : 1025) * MIB;
	cow_buf *buf;
	cow_pin *pin;

	OK(cow_alloc(region, size, COW_PINNED, &buf));
	OK(cow_pin_gpu(buf, 0, &pin));
	CHECK(t_stat(region, COW_STAT_PINNED) <= size + size / 100);
	COUNTED(registered_bytes, size);
	cow_pin_release(pin);
	cow_release(buf);
	OK(cow_region_trim(region));
	EQUAL(t_stat(region, COW_STAT_PINNED), 0);
}

GPU_TEST(pool, cap_is_named_and_registered_memory_is_reused_under_it)
{
	cow_buf *refused;

	OK(cow_region_set(region, COW_SET_PINNED_BYTES, 8 * MIB));
	upload_and_release(t_buffer(region, 6 * MIB, COW_PINNED, 1), 1);
	FAILS(cow_alloc(region, 10 * MIB, COW_PINNED, &refused), ENOSPC, "pinned");
	upload_and_release(t_buffer(region, 8 * MIB, COW_PINNED, 2), 2);
	COUNTED(registered_bytes, 8 * MIB);
}

GPU_TEST(pool, trim_by_another_member_leaves_registered_pages_in_place)
{
	cow_buf *buf = t_buffer(region, 4 * MIB, COW_PINNED, 1);
	const void *data = cow_data(buf);
	pid_t other;

	upload_and_release(buf, 1);
	IN_CHILD (other) {
		OK(cow_region_trim(region));
	}
	t_join(other);
	EQUAL(t_stat(region, COW_STAT_PINNED), 4 * MIB);
	CHECK(t_filled(data, 4 * MIB, 1));
	upload_and_release(t_buffer(region, 4 * MIB, COW_PINNED, 2), 2);
	COUNTED(register_calls, 1);
}

Test(pool, registrations_of_a_killed_process_keep_nothing)
{
	int *step = t_shared(sizeof(int));
	pid_t trainer;

	region = t_region(GIB);
	IN_CHILD (trainer) {
		t_gpu_start();
		upload_and_release(t_buffer(region, 4 * MIB, COW_PINNED, 1), 1);
		t_upload(t_buffer(region, 6 * MIB, COW_PINNED, 2), 0, NULL);
		t_post(step);
		t_await(step, 2);
	}
	t_await(step, 1);
	OK(cow_region_trim(region));
	CHECK(t_stat(region, COW_STAT_PINNED) >= 6 * MIB);
	t_kill(trainer);
	t_region_done(region);
}

GPU_TEST(pool, trim_waits_for_queued_copies_and_spares_pinned_buffers)
{
	cow_buf *kept = t_buffer(region, 2 * MIB, COW_PINNED, 1),
		*sent = t_buffer(region, 2 * MIB, COW_PINNED, 2);
	void *device = t_upload(sent, 0, NULL);
	cow_pin *pin;

	OK(cow_pin_gpu(kept, 0, &pin));
	OK(cow_region_trim(region));
	CHECK(!cow_is_pinned(cow_data(sent), 1));
	copy_as_other_code_does(kept, 1);
	t_arrived(device, 2 * MIB, 2);
	upload_and_release(sent, 2);
	cow_pin_release(pin);
	cow_release(kept);
}

GPU_TEST(pool, closing_a_region_ends_its_registrations)
{
	cow_region *other = t_region(GIB);
	cow_buf *buf = t_buffer(other, MIB, COW_PINNED, 1);
	const void *data = cow_data(buf);
	cow_pin *pin;

	OK(cow_pin_gpu(buf, 0, &pin));
	cow_region_close(other);
	upload_and_release(buf, 1);
	CHECK(cow_is_pinned(data, MIB));
	cow_pin_release(pin);
	CHECK(!cow_is_pinned(data, MIB));
	COUNTED(registrations, 0);
	EQUAL(msync((void *)data, 1, MS_ASYNC), -1);
}

/* Registrations of 2 MiB each, side by side, and then one buffer across them. */
static cow_buf *buffer_across_borders(uint64_t seed)
{
	cow_buf *parts[3];

	for (int i = 0; i < 3; i++)
		parts[i] = t_buffer(region, 2 * MIB, COW_PINNED, i);
	for (int i = 0; i < 3; i++)
		upload_and_release(parts[i], i);
	COUNTED(registrations, 3);
	return t_buffer(region, 7 * MIB, COW_PINNED, seed);
}

GPU_TEST(pool, transfers_split_at_the_borders_of_registrations)
{
	const struct cow_layout rows = {
		COW_UINT8, 3, 7, { 7, 300, 3000 }, { 333 * 3100, 3100, 1 }
	};
	struct cow_gpu_array dense = t_bytes(t_device_alloc(7 * 300 * 3000), COW_ON_DEVICE);
	cow_buf *buf = buffer_across_borders(5), *view = t_clone(buf);
	struct cow_comparison result;
	cow_transfer *transfer;

	OK(cow_tensor_describe(view, &rows));
	OK(cow_gpu_upload(&gpu, &dense, view, 1, 0, &transfer));
	t_finish(transfer, "3D DMA");
	upload_and_release(buf, 5);
	COUNTED(registrations, 4);
	COUNTED(bytes_from_allocated, 0);
	OK(cow_gpu_compare(&gpu, &dense,
			   &(struct cow_gpu_array){ (void *)cow_tensor_data(view), rows.strides,
						    COW_UINT8, COW_ON_HOST },
			   rows.shape, 3, 0, 0, &result));
	EQUAL(result.failures, 0);
	OK(cow_gpu_download(&gpu, view, &dense, 1, &transfer));
	t_finish(transfer, "3D DMA");
	CHECK(t_holds(view, 5));
	t_device_free(dense.data);
	cow_release(view);
}

GPU_TEST(pool, pin_makes_one_registration_of_a_buffer_across_borders)
{
	cow_buf *buf = buffer_across_borders(5);
	void *device = t_upload(buf, 0, NULL);
	cow_pin *pin;

	CHECK(!cow_is_pinned(cow_data(buf), cow_size(buf)));
	OK(cow_pin_gpu(buf, 0, &pin));
	COUNTED(registrations, 1);
	copy_as_other_code_does(buf, 5);
	t_arrived(device, cow_size(buf), 5);
	cow_pin_release(pin);
	cow_release(buf);
}

static cow_buf *pinned_once(size_t size, uint64_t seed)
{
	cow_buf *buf = t_buffer(region, size, COW_PINNED, seed);
	cow_pin *pin;

	OK(cow_pin_gpu(buf, 0, &pin));
	cow_pin_release(pin);
	return buf;
}

GPU_TEST(pool, pin_across_an_idle_registration_does_not_wait_for_other_work)
{
	cow_buf *busy, *buf;

	NEED_STANDIN("promise not to wait in a registration");
	busy = pinned_once(2 * MIB, 1);
	cow_release(pinned_once(3 * MIB, 2));
	t_stall(&gpu);
	OK(cow_gpu_hold(&gpu, busy, NULL));
	buf = pinned_once(5 * MIB, 3);
	t_resume();
	CHECK(standin->register_calls == 3 && standin->registrations == 2);
	EQUAL(standin->taken_behind_stall, 1);
	standin->taken_behind_stall = 0;
	copy_as_other_code_does(buf, 3);
	cow_release(buf);
	cow_release(busy);
}

/* The stand-in ends the process if a registration goes while a queued copy needs it. */
GPU_TEST(pool, pin_waits_for_a_copy_from_the_registration_that_it_replaces)
{
	enum {
		PINNED,
		HELD,
		BY_POINTER
	};
	const int64_t size = 2 * MIB;

	for (int how = PINNED; how <= BY_POINTER; how++) {
		struct cow_gpu_array to = t_bytes(t_device_alloc(size), COW_ON_DEVICE), from;
		cow_pin *pin = NULL;
		cow_buf *buf;

		cow_release(pinned_once(6 * MIB, 0));
		buf = t_buffer(region, size, COW_PINNED, how);
		from = t_bytes((void *)cow_data(buf), COW_ON_PINNED_HOST);
		/* Polling the hold would end the copy. The watchdog ends this stall. */
		if (how == HELD) {
			t_stall(&gpu);
			alarm(1);
		}
		if (how == PINNED)
			OK(cow_pin_gpu(buf, 0, &pin));
		if (how == BY_POINTER)
			OK(cow_gpu_copy(&gpu, &to, &from, &size, 1, 1, NULL));
		else
			DRIVER(cuMemcpyHtoDAsync, (CUdeviceptr)to.data, from.data, size,
			       gpu.handle);
		if (how == HELD)
			OK(cow_gpu_hold(&gpu, buf, NULL));
		cow_release(pinned_once(8 * MIB, 9));
		CHECK(t_stall_overran == (how == HELD));
		t_stall_overran = 0;
		COUNTED(registrations, 1);
		COUNTED(register_calls, 2 * (how + 1));
		t_arrived(to.data, size, how);
		cow_pin_release(pin);
		cow_release(buf);
		OK(cow_region_trim(region));
	}
}

GPU_TEST(pool, failed_replacement_restores_the_registrations)
{
	cow_buf *buf;
	cow_pin *pin;

	NEED_STANDIN("fail on request");
	buf = buffer_across_borders(5);
	standin->fail_register = 1;
	FAILS(cow_pin_gpu(buf, 0, &pin), ENOMEM, "cuMemHostRegister: CUDA_ERROR_OUT_OF_MEMORY");
	EQUAL(standin->registrations, 3);
	standin->fail_register = 1;
	upload_and_release(buf, 5);
	EQUAL(standin->bytes_from_allocated, MIB);
}

GPU_TEST(pool, batches_of_any_size_stay_pinned_and_soon_need_no_registering)
{
	struct {
		cow_buf *buf;
		cow_pin *pin;
	} live[6] = { 0 };
	int64_t calls = 0;
	uint64_t seed = 1;

	for (int round = 0; round < 406; round++) {
		size_t size = t_random(&seed) % 8 ? 100 * KIB + t_random(&seed) % (400 * KIB) :
						    1 + t_random(&seed) % 9000;
		int at = round % 6;

		if (live[at].buf)
			copy_as_other_code_does(live[at].buf, round - 6);
		cow_pin_release(live[at].pin);
		cow_release(live[at].buf);
		if (round >= 400)
			continue;
		live[at].buf = t_buffer(region, size, COW_PINNED, round);
		OK(cow_pin_gpu(live[at].buf, 0, &live[at].pin));
		if (round == 200 && standin)
			calls = standin->register_calls;
	}
	CHECK(!standin || standin->register_calls - calls < 10);
}

GPU_TEST(pool, clone_and_materialize_work_and_the_copy_is_pinned_too)
{
	cow_buf *buf = t_buffer(region, MIB, COW_PINNED, 1), *clone = t_clone(buf);

	CHECK(cow_data(clone) == cow_data(buf));
	t_fill(t_mutable(clone), MIB, 2);
	EQUAL(cow_flags(clone), COW_PINNED);
	upload_and_release(buf, 1);
	upload_and_release(clone, 2);
	COUNTED(bytes_from_allocated, 0);
}

GPU_TEST(pin, ordinary_buffer_is_pinned_where_it_is_and_its_neighbour_is_not)
{
	cow_buf *buf = t_buffer(region, MIB + 1, 0, 1), *next = t_buffer(region, MIB, 0, 2);
	const void *data = cow_data(buf);
	cow_pin *pins[2];

	OK(cow_pin_gpu(buf, 0, &pins[0]));
	OK(cow_pin_gpu(buf, 0, &pins[1]));
	CHECK(!cow_is_lazy(buf) && t_mutable(buf) == data && !cow_is_pinned(cow_data(next), 1));
	cow_pin_release(pins[0]);
	copy_as_other_code_does(buf, 1);
	upload_and_release(buf, 1);
	cow_pin_release(pins[1]);
	CHECK(!cow_is_pinned(data, 1));
	COUNTED(registrations, 0);
	cow_release(next);
}

GPU_TEST(pin, published_buffer_is_pinned_and_stays_read_only)
{
	cow_buf *buf = t_buffer(region, 4 * MIB, 0, 1);
	pid_t child;
	cow_pin *pin;

	OK(cow_publish(buf, "weights"));
	cow_release(buf);
	buf = t_lookup(region, "weights");
	OK(cow_pin_gpu(buf, 0, &pin));
	IN_CHILD (child) {
		signal(SIGSEGV, SIG_DFL);
		CHECK(t_holds(buf, 1));
		*(volatile char *)cow_data(buf) = 0;
	}
	EQUAL(t_wait(child), SIGSEGV);
	upload_and_release(buf, 1);
	cow_pin_release(pin);
	OK(cow_unpublish(region, "weights"));
}

GPU_TEST(pin, memory_that_was_given_back_is_refused)
{
	cow_buf *buf = t_buffer(region, 16 * MIB, 0, 1);
	char *map = t_map(buf);
	cow_pin *pin;
	void *device;

	cow_release(t_clone(buf));
	t_fill(map, 16 * MIB, 2);
	OK(cow_tidy(buf));
	FAILS(cow_pin_gpu(buf, 0, &pin), ENOTSUP, "given back");
	device = t_upload(buf, 0, NULL);
	t_arrived(device, 16 * MIB, 2);
	cow_release(buf);
}
