/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Mapped pinned buffers, which never lie across a border; and the largest registration. */
#include "buffer/alias.h"
#include "gpu/rig.h"

static const struct cow_gpu_stream all = { 0, COW_GPU_ALL_STREAMS };

static cow_buf *mapped(size_t size, uint64_t seed)
{
	cow_buf *buf = t_buffer(region, size, COW_PINNED, seed);

	t_map(buf);
	return buf;
}

/* As a loader's: each is pinned, copied by other code, and dropped while the next ones arrive. */
GPU_TEST(aliases, batches_of_any_size_never_wait_for_the_device_and_soon_need_no_registering)
{
	struct {
		cow_buf *buf;
		cow_pin *pin;
	} live[4] = { 0 };
	struct cow_gpu_stream stalled;
	uint64_t seed = 1;
	int64_t calls = 0;

	NEED_STANDIN("promise not to wait in a registration");
	t_gpu_stream(&stalled, 0);
	t_stall(&stalled);
	for (int round = 0; round < 124; round++) {
		size_t size = t_random(&seed) % 8 ? 1 + t_random(&seed) % (3 * MIB) : 100;
		int at = round % 4;

		if (live[at].buf) {
			void *device = t_device_alloc(cow_size(live[at].buf));

			t_foreign_upload(device, live[at].buf);
			t_arrived(device, cow_size(live[at].buf), round - 4);
		}
		cow_pin_release(live[at].pin);
		cow_release(live[at].buf);
		if (round >= 120)
			continue;
		live[at].buf = mapped(size, round);
		live[at].pin = t_pin(live[at].buf);
		calls = round == 60 ? standin->register_calls : calls;
	}
	CHECK(!t_stall_overran);
	t_resume();
	CHECK(standin->register_calls - calls < 4);
	EQUAL(standin->registrations, standin->register_calls);
	standin->taken_behind_stall = 0;
}

GPU_TEST(aliases, buffers_that_stay_side_by_side_do_not_register_each_other)
{
	cow_buf *bufs[12];

	for (int i = 0; i < 12; i++)
		cow_pin_release(t_pin(bufs[i] = mapped(3 * MIB, i)));
	COUNTED(registered_bytes, 12 * 4 * MIB);
	for (int i = 0; i < 12; i++)
		cow_release(bufs[i]);
}

GPU_TEST(aliases, wide_one_can_be_registered_after_a_trim)
{
	cow_buf *parts[] = { mapped(4 * MIB, 1), mapped(4 * MIB, 2) }, *first, *across;

	for (int i = 0; i < 2; i++) {
		cow_pin_release(t_pin(parts[i]));
		cow_release(parts[i]);
	}
	first = t_buffer(region, 3 * MIB, COW_PINNED, 3);
	across = mapped(2 * MIB, 4);
	cow_release(first);
	OK(cow_region_trim(region));
	cow_pin_release(t_pin(across));
	COUNTED(registered_bytes, 8 * MIB);
	cow_release(across);
}

GPU_TEST(aliases, pin_before_the_mapping_covers_the_mapped_address)
{
	cow_buf *buf = t_buffer(region, MIB, COW_PINNED, 1);
	cow_pin *pin = t_pin(buf);

	CHECK(cow_is_pinned(t_map(buf), MIB));
	cow_pin_release(pin);
	cow_release(buf);
}

STALL_TEST(aliases, trim_spares_one_that_a_held_copy_reads_and_does_not_wait)
{
	void *device = t_device_alloc(MIB);
	cow_buf *buf;
	cow_pin *pin;

	NEED_STANDIN("promise not to wait in a trim");
	OK(cow_region_trim(region));
	pin = t_pin(buf = mapped(MIB, 1));
	t_stall(&gpu);
	t_foreign_upload(device, buf);
	OK(cow_gpu_hold(&all, buf, NULL));
	cow_pin_release(pin);
	cow_release(buf);
	OK(cow_region_trim(region));
	EQUAL(standin->registrations, 1);
	t_resume();
	t_arrived(device, MIB, 1);
}

GPU_TEST(pieces, buffer_too_large_for_one_registration_is_pinned_and_goes_by_dma)
{
	const size_t size = 9 * MIB + 1;

	NEED_STANDIN("have so low a limit");
	CHECK((int64_t)cw_registration_max < standin->registration_limit);
	standin->registration_limit = 5 * MIB;
	cw_registration_max = 4 * MIB;
	for (int i = 0; i < 3; i++) {
		cow_buf *buf = i == 2 ? mapped(size, i) : t_buffer(region, size, i * COW_PINNED, i);
		cow_pin *pin;

		standin->fail_register = 3;
		FAILS(cow_pin_gpu(buf, 0, &pin), ENOMEM, "cuMemHostRegister");
		EQUAL(standin->registrations, 0);
		pin = t_pin(buf);
		EQUAL(standin->registrations, 3);
		CHECK(cow_is_pinned(cow_data(buf), 4 * MIB) && !cow_is_pinned(cow_data(buf), size));
		t_arrived(t_upload(buf, COW_GPU_UNCHANGING, NULL), size, i);
		cow_pin_release(pin);
		cow_release(buf);
		t_await_buffers(0);
		OK(cow_region_trim(region));
	}
	EQUAL(standin->bytes_from_registered, 3 * size);
}
