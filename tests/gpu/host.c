/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What needs no driver: plans, locking against swap, and the answer where there is no GPU. */
#include <criterion/criterion.h>
#include <dlfcn.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/support.h"

#define LIST(...) ((const int64_t[]){ __VA_ARGS__ })
#define ARRAY(strides, dtype, place) (&(struct cow_gpu_array){ (void *)GIB, strides, dtype, place })
#define DEVICE(strides) ARRAY(strides, COW_FLOAT32, COW_ON_DEVICE)
#define PINNED(strides) ARRAY(strides, COW_FLOAT32, COW_ON_PINNED_HOST)
#define PAGEABLE(strides) ARRAY(strides, COW_FLOAT32, COW_ON_HOST)

static const char *plan(const struct cow_gpu_array *dst, const struct cow_gpu_array *src,
			const int64_t *shape, int ndim)
{
	static char text[256];

	OK(cow_gpu_plan(dst, src, shape, ndim, 1, text, sizeof(text)));
	return text;
}

Test(plan, axes_that_agree_coalesce_into_one_dma_whatever_their_order)
{
	cr_assert_str_eq(plan(DEVICE(LIST(1, -4, 20)), PINNED(LIST(1, -4, 20)), LIST(4, 5, 6), 3),
			 "host to device: flat DMA of 480 bytes");
	cr_assert_str_eq(plan(DEVICE(NULL), DEVICE(NULL), NULL, 0),
			 "device to device: flat DMA of 4 bytes");
}

Test(plan, wide_rows_go_by_pitched_dma)
{
	cr_assert_str_eq(plan(DEVICE(NULL), PINNED(LIST(512, 1)), LIST(10, 256), 2),
			 "host to device: 2D DMA of 10 rows of 1024 bytes");
	cr_assert_str_eq(plan(PINNED(LIST(8192, 512, 1)), DEVICE(NULL), LIST(3, 10, 256), 3),
			 "device to host: 3D DMA of 30 rows of 1024 bytes");
}

Test(plan, dense_permutation_crosses_flat_and_is_turned_on_the_device)
{
	cr_assert_str_eq(plan(DEVICE(NULL), PINNED(LIST(1, 100)), LIST(100, 100), 2),
			 "host to device: flat DMA of 40000 bytes, then a kernel rearranges");
	cr_assert_str_eq(
		plan(PAGEABLE(LIST(1, 100)), DEVICE(NULL), LIST(100, 100), 2),
		"device to host: a kernel rearranges, then 40000 bytes packed through staging");
}

Test(plan, narrow_rows_go_up_with_their_gaps_unless_sparse_and_never_come_down_so)
{
	cr_assert_str_eq(plan(DEVICE(NULL), PINNED(LIST(2)), LIST(1000), 1),
			 "host to device: flat DMA of 7996 bytes, then a kernel rearranges");
	cr_assert_str_eq(plan(DEVICE(NULL), PINNED(LIST(9)), LIST(1000), 1),
			 "host to device: 4000 bytes packed through staging");
	cr_assert_str_eq(plan(PINNED(LIST(2)), DEVICE(NULL), LIST(1000), 1),
			 "device to host: 4000 bytes packed through staging");
}

Test(plan, repeated_elements_cross_once)
{
	cr_assert_str_eq(
		plan(DEVICE(NULL), PAGEABLE(LIST(0, 1)), LIST(1000, 10), 2),
		"host to device: 40 bytes packed through staging, then a kernel rearranges");
}

Test(plan, bad_layouts_are_named)
{
	struct cow_gpu_array odd = { (void *)4098, NULL, COW_FLOAT32, COW_ON_DEVICE };
	char text[8];

	FAILS(cow_gpu_plan(PINNED(NULL), PAGEABLE(NULL), LIST(4), 1, 1, text, 8), EINVAL,
	      "neither");
	FAILS(cow_gpu_plan(DEVICE(LIST(0)), PINNED(NULL), LIST(4), 1, 1, text, 8), EINVAL,
	      "aliases");
	FAILS(cow_gpu_plan(DEVICE(NULL), PINNED(NULL), LIST(-4), 1, 1, text, 8), EINVAL,
	      "negative");
	FAILS(cow_gpu_plan(DEVICE(NULL), PINNED(NULL), LIST(4), 17, 1, text, 8), EINVAL, "rank");
	FAILS(cow_gpu_plan(DEVICE(NULL), PINNED(NULL), LIST(INT64_MAX, 4), 2, 1, text, 8),
	      EOVERFLOW, "63");
	FAILS(cow_gpu_plan(DEVICE(NULL), ARRAY(NULL, 0, 1), LIST(4), 1, 1, text, 8), EINVAL,
	      "dtype");
	FAILS(cow_gpu_plan(DEVICE(NULL), ARRAY(NULL, COW_FLOAT32, 7), LIST(4), 1, 1, text, 8),
	      EINVAL, "place");
	FAILS(cow_gpu_plan(DEVICE(NULL), NULL, LIST(4), 1, 1, text, 8), EINVAL, "NULL");
	FAILS(cow_gpu_plan(&odd, PINNED(NULL), LIST(4), 1, 2, text, 8), EINVAL, "aligned to 4");
	OK(cow_gpu_plan(&odd, PINNED(NULL), LIST(4), 1, 1, text, 8));
	cr_assert_str_eq(text, "host to");
}

Test(no_gpu, calls_give_enodev_and_the_reason_and_the_pinned_pool_works)
{
	const char *reason = HAVE_CUDA ? "libcuda.so.1" : "--with-cuda";
	struct cow_comparison result;
	cow_region *region;
	cow_buf *buf;
	cow_pin *pin;

	if (HAVE_CUDA && dlopen("libcuda.so.1", RTLD_NOW))
		cr_skip_test("this machine has a CUDA driver");
	region = t_region(GIB);
	buf = t_buffer(region, MIB, COW_PINNED, 1);
	FAILS(cow_gpu_count(), ENODEV, reason);
	FAILS(cow_pin_gpu(buf, 0, &pin), ENODEV, reason);
	FAILS(cow_gpu_hold(NULL, buf, NULL), ENODEV, reason);
	FAILS(cow_gpu_upload(NULL, DEVICE(NULL), buf, 1, 0, NULL), ENODEV, reason);
	FAILS(cow_gpu_download(NULL, buf, ARRAY(NULL, COW_UINT8, COW_ON_DEVICE), 1, NULL), ENODEV,
	      reason);
	FAILS(cow_gpu_copy(NULL, DEVICE(NULL), PINNED(NULL), LIST(4), 1, 1, NULL), ENODEV, reason);
	FAILS(cow_gpu_compare(NULL, DEVICE(NULL), PINNED(NULL), LIST(4), 1, 0, 0, &result), ENODEV,
	      reason);
	cow_gpu_trim();
	CHECK(t_holds(buf, 1) && !cow_is_lazy(buf) && !cow_is_pinned(cow_data(buf), 1));
	cow_release(buf);
	t_region_done(region);
}

#if !HAVE_CUDA
Test(no_gpu, transfers_work_against_the_stand_in_driver)
{
	cr_skip_test("configure found no CUDA Toolkit, whose cuda.h and nvcc they need");
}
#endif

static uint64_t locked(void)
{
	return t_memory("/proc/self/status", "VmLck");
}

/* As a user without CAP_IPC_LOCK. */
static void limit_locking(rlim_t bytes)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[2] = { 0 };

	OK(syscall(SYS_capget, &header, data));
	data[0].effective &= ~(1U << CAP_IPC_LOCK);
	OK(syscall(SYS_capset, &header, data));
	if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ bytes, bytes }))
		cr_skip_test("RLIMIT_MEMLOCK is under %zu bytes", (size_t)bytes);
}

Test(resident, page_stays_locked_while_any_pin_covers_it)
{
	cow_region *region = t_region(GIB);
	cow_buf *buf = t_buffer(region, MIB, 0, 1), *part;
	cow_pin *whole, *inner;

	limit_locking(2 * MIB);
	OK(cow_pin_resident(buf, &whole));
	CHECK(!cow_is_lazy(buf));
	OK(cow_slice(buf, 2 * PAGE + KIB, PAGE, &part));
	OK(cow_pin_resident(part, &inner));
	EQUAL(locked(), MIB);
	cow_pin_release(whole);
	EQUAL(locked(), 2 * PAGE);
	cow_release(part);
	cow_release(buf);
	cow_pin_release(inner);
	EQUAL(locked(), 0);
	t_region_done(region);
}

Test(resident, refusal_names_the_limit_and_changes_nothing)
{
	cow_region *region = t_region(GIB);
	cow_buf *small = t_buffer(region, 32 * KIB, 0, 1), *large = t_buffer(region, MIB, 0, 2);
	cow_pin *pin, *refused;

	limit_locking(64 * KIB);
	OK(cow_pin_resident(small, &pin));
	FAILS(cow_pin_resident(large, &refused), ENOMEM, "RLIMIT_MEMLOCK");
	CHECK(t_error_says("65536 bytes"));
	EQUAL(locked(), (32 * KIB + PAGE - 1) / PAGE * PAGE);
	cow_pin_release(pin);
	cow_release(small);
	cow_release(large);
	t_region_done(region);
}

Test(resident, lazy_mapped_clone_is_locked_without_being_copied)
{
	cow_region *region = t_region(GIB);
	cow_buf *buf = t_buffer(region, 4 * MIB, 0, 1), *clone = t_clone(buf);
	uint64_t before;
	cow_pin *pin;

	limit_locking(4 * MIB);
	t_map(clone);
	before = t_memory("/proc/self/smaps_rollup", "Anonymous");
	OK(cow_pin_resident(clone, &pin));
	EQUAL(locked(), 4 * MIB);
	CHECK(t_memory("/proc/self/smaps_rollup", "Anonymous") < before + MIB);
	cow_pin_release(pin);
	cow_release(clone);
	cow_release(buf);
	t_region_done(region);
}

Test(resident, child_has_only_its_own_pins)
{
	cow_region *region = t_region(GIB);
	cow_buf *buf = t_buffer(region, 64 * KIB, 0, 1);
	cow_pin *pin, *own;
	pid_t child;

	OK(cow_pin_resident(buf, &pin));
	IN_CHILD (child) {
		OK(cow_pin_resident(buf, &own));
		cow_pin_release(own);
		EQUAL(locked(), 0);
		OK(cow_pin_resident(buf, &own));
		cow_pin_release(pin);
		EQUAL(locked(), 64 * KIB);
	}
	t_join(child);
	cow_pin_release(pin);
	cow_release(buf);
	t_region_done(region);
}

Test(resident, private_memory_is_refused)
{
	cow_region *region = t_region(GIB);
	char bytes[8];
	cow_buf *buf;
	cow_pin *pin;

	OK(cow_wrap(region, bytes, sizeof(bytes), NULL, NULL, &buf));
	FAILS(cow_pin_resident(buf, &pin), ENOTSUP, "private memory");
	FAILS(cow_pin_resident(NULL, &pin), EINVAL, "NULL");
	cow_release(buf);
	t_region_done(region);
}
