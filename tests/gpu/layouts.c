/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Transfers and comparisons of any layout give what the host's copy and comparison give. */
#include <math.h>
#include <stdio.h>

#include "gpu/rig.h"

#define RANK_MAX 5
#define ARENA (2 * MIB)

enum home {
	DEVICE,
	PAGEABLE,
	LOCKED,
	TENSOR, /* COW_PINNED */
	HOMES
};

/* An array inside a block of memory, and an image on the host of what that block should hold. */
struct side {
	enum home home;
	struct cow_layout layout;
	size_t size;
	char *image, *memory;
	cow_buf *tensor;
};

static uint64_t seed;

static int64_t below(int64_t limit)
{
	return (int64_t)(t_random(&seed) >> 8) % limit;
}

static void pick_shape(struct cow_layout *layout)
{
	int64_t room = 12000;

	layout->ndim = (int)below(RANK_MAX + 1);
	for (int i = layout->ndim - 1; i >= 0; i--) {
		int64_t most = below(2) ? 5 : below(2) ? 70 : 700;

		layout->shape[i] = 1 + below(most < room ? most : room);
		room /= layout->shape[i];
	}
}

/* Axes in any order, with gaps and reversals, and with @repeats zero strides. */
static bool pick_strides(struct side *side, bool repeats, bool aligned)
{
	struct cow_layout *layout = &side->layout;
	int64_t elem = (int64_t)cow_dtype_size(layout->dtype), stride = below(6) ? 1 : 2, low = 0,
		high = 1;
	int order[RANK_MAX] = { 0 }, wild = (int)below(3);

	for (int i = 0; i < layout->ndim; i++) {
		int at = wild == 2 ? (int)below(i + 1) : i;

		order[i] = order[at];
		order[at] = layout->ndim - 1 - i;
	}
	for (int i = 0; i < layout->ndim; i++) {
		int64_t n = layout->shape[order[i]], sign = wild && !below(5) ? -1 : 1;

		layout->strides[order[i]] = repeats && !below(10) ? 0 : sign * stride;
		*(sign < 0 ? &low : &high) += llabs(layout->strides[order[i]]) * (n - 1);
		stride = stride * (n + (wild && !below(3) ? 1 + below(n) : 0));
	}
	layout->offset = low * elem + (below(2) ? 0 : aligned ? elem * below(4) : below(20));
	side->size = layout->offset + high * elem + below(9);
	return side->size <= ARENA;
}

/* Finite numbers, since a device does not keep a NaN's payload. */
static void fill(struct side *side, bool numbers)
{
	size_t elem = cow_dtype_size(side->layout.dtype);

	side->image = malloc(side->size);
	t_fill(side->image, side->size, t_random(&seed));
	for (size_t top = (side->layout.offset + elem - 1) % elem;
	     numbers && elem > 1 && top < side->size; top += elem)
		side->image[top] =
			(char)((side->image[top] & 0x81) | (side->image[top] & 2 ? 0x40 : 0x3e));
}

static void place(struct side *side, char *locked)
{
	if (side->home == DEVICE) {
		side->memory = t_device_alloc(side->size);
		t_device_write(side->memory, side->image, side->size);
		return;
	}
	if (side->home == TENSOR) {
		OK(cow_alloc(region, side->size, COW_PINNED, &side->tensor));
		OK(cow_tensor_describe(side->tensor, &side->layout));
	}
	side->memory = side->tensor	    ? t_mutable(side->tensor) :
		       side->home == LOCKED ? locked :
					      malloc(side->size);
	CHECK(side->memory);
	memcpy(side->memory, side->image, side->size);
}

static struct cow_gpu_array array_of(const struct side *side)
{
	return (struct cow_gpu_array){ side->memory + side->layout.offset, side->layout.strides,
				       side->layout.dtype,
				       side->home == DEVICE   ? COW_ON_DEVICE :
				       side->home == PAGEABLE ? COW_ON_HOST :
								COW_ON_PINNED_HOST };
}

static void check_and_free(struct side *side)
{
	char *found = side->home == DEVICE ? malloc(side->size) : side->memory;

	if (side->home == DEVICE) {
		t_device_read(found, side->memory, side->size);
		t_device_free(side->memory);
	}
	CHECK(!memcmp(found, side->image, side->size));
	if (side->home == DEVICE || side->home == PAGEABLE)
		free(found);
	cow_release(side->tensor);
	free(side->image);
}

/* Two sides of one shape, at least one of them on the device. */
static void pick_sides(struct side sides[2], enum cow_dtype first, enum cow_dtype second,
		       bool computes, bool writes)
{
	do {
		sides[0] = (struct side){ .layout.dtype = first };
		pick_shape(&sides[0].layout);
		sides[1] = sides[0];
		sides[1].layout.dtype = second;
		sides[below(2)].home = (enum home)below(HOMES);
	} while (!pick_strides(&sides[0], !writes, computes && sides[0].home == DEVICE) ||
		 !pick_strides(&sides[1], true, computes && sides[1].home == DEVICE));
}

static cow_transfer *copy_sides(struct side sides[2], double scale, char *locked)
{
	const struct cow_layout *to = &sides[0].layout, *from = &sides[1].layout;
	struct cow_gpu_array dst, src;
	cow_transfer *transfer;

	place(&sides[0], locked);
	place(&sides[1], locked);
	dst = array_of(&sides[0]);
	src = array_of(&sides[1]);
	if (sides[0].tensor)
		OK(cow_gpu_download(&gpu, sides[0].tensor, &src, scale, &transfer));
	else if (sides[1].tensor)
		OK(cow_gpu_upload(&gpu, &dst, sides[1].tensor, scale, 0, &transfer));
	else
		OK(cow_gpu_copy(&gpu, &dst, &src, to->shape, to->ndim, scale, &transfer));
	OK(cow_convert_strided(sides[0].image + to->offset, to->strides, to->dtype,
			       sides[1].image + from->offset, from->strides, from->dtype, to->shape,
			       to->ndim, scale));
	OK(cow_transfer_wait(transfer, -1));
	check_and_free(&sides[0]);
	check_and_free(&sides[1]);
	return transfer;
}

GPU_TEST(layouts, any_strides_copy_as_on_the_host)
{
	static const enum cow_dtype types[] = { COW_UINT8, COW_INT16, COW_FLOAT32, COW_INT64,
						COW_COMPLEX128 };
	static const char *const routes[] = {
		"host to device: flat",	 "device to host: flat", "device to device: flat",
		"host to device: 2D",	 "device to host: 2D",	 "host to device: 3D",
		"device to host: 3D",	 "bytes, then a kernel", "staging, then a kernel",
		"rearranges, then flat", "rearranges, then 2D",	 "device to device: a kernel",
	};
	char *locked = t_locked_alloc(ARENA);
	unsigned taken = 0, count = sizeof(routes) / sizeof(routes[0]);

	seed = 1;
	for (int round = 0; round < 2500 || (taken != (1U << count) - 1 && round < 50000);
	     round++) {
		enum cow_dtype dtype = types[below(5)];
		cow_transfer *transfer;
		struct side sides[2];

		pick_sides(sides, dtype, dtype, false, true);
		fill(&sides[0], false);
		fill(&sides[1], false);
		transfer = copy_sides(sides, 1, locked);
		for (unsigned i = 0; i < count; i++)
			taken |= (strstr(cow_transfer_plan(transfer), routes[i]) != NULL) << i;
		cow_transfer_release(transfer);
	}
	EQUAL(taken, (1U << count) - 1);
	DRIVER(cuMemFreeHost, locked);
}

GPU_TEST(layouts, any_strides_convert_as_on_the_host)
{
	char *locked = t_locked_alloc(ARENA);

	seed = 2;
	for (int round = 0; round < 1000; round++) {
		enum cow_dtype to = COW_FLOAT16 + below(4),
			       from = below(5) ? COW_FLOAT16 + below(4) : COW_UINT8;
		struct side sides[2];

		pick_sides(sides, to, from, true, true);
		fill(&sides[0], false);
		fill(&sides[1], true);
		cow_transfer_release(copy_sides(sides, below(2) ? 1 : 1 / 255.0, locked));
	}
	DRIVER(cuMemFreeHost, locked);
}

static void same_result(const struct cow_comparison *found, const struct cow_comparison *wanted)
{
	char one[4096], other[4096];

	cow_comparison_format(found, one, sizeof(one));
	cow_comparison_format(wanted, other, sizeof(other));
	if (strcmp(one, other) != 0)
		fprintf(stderr, "on the device: %s\non the host: %s\n", one, other);
	CHECK(!strcmp(one, other));
	EQUAL(found->nworst, wanted->nworst);
}

/* The second side becomes the first, but for a few bits. Random bits have NaNs and infinities. */
static void make_alike(struct side sides[2])
{
	const struct cow_layout *a = &sides[0].layout, *b = &sides[1].layout;

	if (cow_copy_strided(sides[1].image + b->offset, b->strides, sides[0].image + a->offset,
			     a->strides, a->shape, a->ndim, cow_dtype_size(a->dtype)))
		return;
	for (int64_t flips = below(2) ? below(30) : below(3000); flips--;)
		sides[1].image[below((int64_t)sides[1].size)] ^= (char)(1 << below(8));
}

GPU_TEST(layouts, any_strides_and_dtype_compare_as_on_the_host)
{
	static const double tolerances[] = { 0, 1e-40, 1e-6, 1e-3, 0.25, 3, INFINITY };
	char *locked = t_locked_alloc(ARENA);

	seed = 3;
	for (int round = 0; round < 1000; round++) {
		/* A real device's hypot() may differ in the last bit, which would reorder equal
		 * errors. */
		enum cow_dtype dtype =
			below(2) ? COW_FLOAT16 + below(4) :
				   COW_BOOL + below(standin ? COW_COMPLEX128 : COW_FLOAT8_E5M2);
		double tolerance = tolerances[below(7)];
		unsigned flags = below(2) ? COW_NAN_EQUAL : 0;
		struct cow_comparison found, wanted;
		struct cow_gpu_array a, b;
		struct side sides[2];
		const struct cow_layout *layout = &sides[0].layout;

		pick_sides(sides, dtype, dtype, true, false);
		fill(&sides[0], below(2));
		fill(&sides[1], false);
		make_alike(sides);
		place(&sides[0], locked);
		place(&sides[1], locked);
		a = array_of(&sides[0]);
		b = array_of(&sides[1]);
		if (sides[1].tensor)
			OK(cow_gpu_compare_tensor(&gpu, &a, sides[1].tensor, tolerance, flags,
						  &found));
		else if (sides[0].tensor)
			a.place = COW_ON_HOST;
		if (!sides[1].tensor)
			OK(cow_gpu_compare(&gpu, &a, &b, layout->shape, layout->ndim, tolerance,
					   flags, &found));
		OK(cow_compare_strided(sides[0].image + layout->offset, a.strides,
				       sides[1].image + sides[1].layout.offset, b.strides,
				       layout->shape, layout->ndim, dtype, tolerance, flags,
				       &wanted));
		same_result(&found, &wanted);
		check_and_free(&sides[0]);
		check_and_free(&sides[1]);
	}
	DRIVER(cuMemFreeHost, locked);
}

GPU_TEST(layouts, overlapping_device_arrays_copy_as_through_a_temporary)
{
	seed = 4;
	for (int round = 0; round < 300; round++) {
		struct side sides[2], *larger;
		const struct cow_layout *to = &sides[0].layout, *from = &sides[1].layout;
		struct cow_gpu_array dst, src;

		pick_sides(sides, COW_INT32, COW_INT32, false, true);
		sides[0].home = sides[1].home = DEVICE;
		larger = &sides[sides[1].size > sides[0].size];
		fill(larger, false);
		place(larger, NULL);
		sides[0].memory = sides[1].memory = larger->memory;
		dst = array_of(&sides[0]);
		src = array_of(&sides[1]);
		OK(cow_gpu_copy(&gpu, &dst, &src, to->shape, to->ndim, 1, NULL));
		OK(cow_copy_strided(larger->image + to->offset, to->strides,
				    larger->image + from->offset, from->strides, to->shape,
				    to->ndim, 4));
		check_and_free(larger);
	}
}

/* The source has these strides, and the destination is dense. */
static void copy_shape(enum home to, enum home from, enum cow_dtype dst, struct cow_layout src,
		       double scale, const char *plan)
{
	struct side sides[2] = { { to }, { from, src } };
	size_t first;

	OK(cow_layout_init(&sides[0].layout, dst, src.shape, src.ndim));
	for (int i = 0; i < 2; i++) {
		OK(cow_layout_span(&sides[i].layout, &first, &sides[i].size));
		fill(&sides[i], false);
	}
	t_finish(copy_sides(sides, scale, NULL), plan);
}

GPU_TEST(layouts, uint8_nhwc_goes_up_and_becomes_float16_nchw_in_one_call)
{
	const struct cow_layout nhwc = {
		COW_UINT8, 4, 0, { 4, 3, 224, 224 }, { 224 * 224 * 3, 1, 224 * 3, 3 }
	};

	copy_shape(DEVICE, TENSOR, COW_FLOAT16, nhwc, 1 / 255.0,
		   "host to device: flat DMA of 602112 bytes, then a kernel converts uint8 to "
		   "float16");
	COUNTED(bytes_from_registered, 602112);
	COUNTED(bytes_from_allocated, 0);
	COUNTED(launches, 1);
}

GPU_TEST(layouts, sixteen_axes_are_reversed)
{
	struct cow_layout reversed = { COW_INT16, COW_MAX_DIMS, 1 };

	for (int i = 0; i < COW_MAX_DIMS; i++) {
		reversed.shape[i] = 2;
		reversed.strides[i] = 1 << i;
	}
	for (int round = 0; round < 2; round++, reversed.offset = 0) {
		struct side sides[2] = { { DEVICE },
					 { round ? PAGEABLE : DEVICE, reversed, 2 * 65536 + 1 } };

		OK(cow_layout_init(&sides[0].layout, COW_INT16, reversed.shape, COW_MAX_DIMS));
		sides[0].size = 2 * 65536;
		fill(&sides[0], false);
		fill(&sides[1], false);
		t_finish(copy_sides(sides, 1, NULL), "kernel");
	}
}

GPU_TEST(layouts, large_transposes_go_in_chunks_of_bounded_scratch_and_staging)
{
	const struct cow_layout across = { COW_COMPLEX128, 2, 0, { 2100, 2050 }, { 1, 2100 } };

	copy_shape(DEVICE, TENSOR, COW_COMPLEX128, across, 1, "flat DMA");
	copy_shape(PAGEABLE, DEVICE, COW_COMPLEX128, across, 1, "staging");
	COUNTED(launches, 4);
	COUNTED(most_pool_bytes, 64 * MIB);
	CHECK(!standin || standin->host_bytes <= (int64_t)(37 * MIB));
}

GPU_TEST(layouts, rows_at_twice_the_pitch_arrive_at_every_width)
{
	for (int64_t width = 1; width <= (int64_t)MIB; width *= 16) {
		int64_t rows = width < 4096 ? 65536 / width : 5;
		struct cow_layout layout = { COW_UINT8, 2, 0, { rows, width }, { 2 * width, 1 } };

		copy_shape(DEVICE, TENSOR, COW_UINT8, layout, 1, width < 512 ? "kernel" : "2D DMA");
	}
}

GPU_TEST(layouts, pitch_beyond_the_devices_limit_goes_row_by_row)
{
	NEED_STANDIN("have a small limit");
	standin->max_pitch = 4095;
	copy_shape(DEVICE, TENSOR, COW_UINT8,
		   (struct cow_layout){ COW_UINT8, 2, 0, { 9, 1024 }, { 4096, 1 } }, 1, "DMA");
	COUNTED(pitched_copies, 0);
	COUNTED(bytes_from_registered, 9 * 1024);
}

/* Every float16 and bfloat16, and float64 values on and beside the ties between float16 values. */
GPU_TEST(layouts, conversions_round_once_and_keep_special_values)
{
	const int64_t count = 3 * 65536, one = 1;
	double *wide = malloc(count * 8);
	char *input = malloc(count * 8), *wanted = malloc(count * 8), *found = malloc(count * 8);
	void *device = t_device_alloc(count * 8);

	for (int64_t i = 0; i < count; i++)
		((uint16_t *)input)[i] = (uint16_t)(i / 3);
	OK(cow_convert_strided(wide, &one, COW_FLOAT64, input, &one, COW_FLOAT16, &count, 1, 1));
	for (int64_t i = 0; i < count - 3; i++)
		wide[i] = (wide[i] + wide[i + 3]) / 2 * (1 + (double)(i % 3 - 1) * 0x1p-40);
	wide[0] = 1e300;
	wide[1] = -1e-300;
	for (enum cow_dtype from = COW_FLOAT16; from <= COW_FLOAT64; from++) {
		if (from >= COW_FLOAT32)
			OK(cow_convert_strided(input, &one, from, wide, &one, COW_FLOAT64, &count,
					       1, 1));
		for (enum cow_dtype to = COW_FLOAT16; to <= COW_FLOAT64; to++) {
			struct cow_gpu_array dst = { device, NULL, to, COW_ON_DEVICE };
			struct cow_gpu_array src = { input, NULL, from, COW_ON_HOST };
			struct cow_comparison result;

			OK(cow_gpu_copy(&gpu, &dst, &src, &count, 1, 1, NULL));
			OK(cow_convert_strided(wanted, &one, to, input, &one, from, &count, 1, 1));
			t_device_read(found, device, count * cow_dtype_size(to));
			OK(cow_compare(found, wanted, count, to, 0, COW_NAN_EQUAL, &result));
			EQUAL(result.failures, 0);
		}
	}
	t_device_free(device);
	free(wide);
	free(input);
	free(wanted);
	free(found);
}

GPU_TEST(layouts, comparison_with_the_host_goes_in_chunks_and_merges_their_worst)
{
	const int64_t count = 9 * MIB + 1;
	double *values = calloc(count, sizeof(*values));
	struct cow_gpu_array a = { t_device_alloc(count * 8), NULL, COW_FLOAT64, COW_ON_DEVICE };
	struct cow_gpu_array b = { values, NULL, COW_FLOAT64, COW_ON_HOST };
	struct cow_comparison result;

	t_device_write(a.data, values, count * 8);
	for (int64_t i = 0; i < 18; i++)
		values[i * (count / 18)] = (double)(i % 9 + 1);
	values[count - 1] = NAN;
	OK(cow_gpu_compare(&gpu, &a, &b, &count, 1, 0.1, 0, &result));
	EQUAL(result.failures, 19);
	EQUAL(result.worst[0].index, count - 1);
	for (int rank = 1; rank < COW_COMPARE_WORST; rank++)
		EQUAL(result.worst[rank].index,
		      (8 - (rank - 1) / 2 + (rank % 2 ? 0 : 9)) * (count / 18));
	CHECK(result.worst[1].b.f == 9 && result.worst[1].error == 0.9);
	CHECK(!standin || standin->most_pool_bytes < (int64_t)(65 * MIB));
	t_device_free(a.data);
	free(values);
}

/* A pair exactly at the tolerance passes, and its neighbour does not. */
GPU_TEST(layouts, float32_shortcut_never_decides_a_close_pair)
{
	const int64_t count = 8;
	float zeros[8] = { 0 }, values[8] = { 1, nextafterf(1, 2), nextafterf(1, 0), INFINITY };
	struct cow_gpu_array a = { t_device_alloc(32), NULL, COW_FLOAT32, COW_ON_DEVICE };
	struct cow_gpu_array b = { values, NULL, COW_FLOAT32, COW_ON_HOST };
	struct cow_comparison result;

	t_device_write(a.data, zeros, 32);
	OK(cow_gpu_compare(&gpu, &a, &b, &count, 1, 0.5, 0, &result));
	EQUAL(result.failures, 2);
	EQUAL(result.worst[1].index, 1);
	values[1] = values[3] = 0;
	OK(cow_gpu_compare(&gpu, &a, &b, &count, 1, nextafter(0.5, 0), 0, &result));
	EQUAL(result.failures, 1);
	EQUAL(result.worst[0].index, 0);
	t_device_free(a.data);
}

GPU_TEST(layouts, more_than_2_to_the_31_elements_are_walked_in_parts)
{
	const int64_t shape[] = { 32769, 65537 }, repeated[] = { 0, 1 };
	struct cow_gpu_array row, all;
	struct cow_comparison result;

	if (standin && !getenv("COWSHM_TEST_SLOW"))
		cr_skip_test("it takes the stand-in minutes: set COWSHM_TEST_SLOW");
	row = (struct cow_gpu_array){ t_device_filled(shape[1], 1), repeated, COW_UINT8,
				      COW_ON_DEVICE };
	all = t_bytes(t_device_alloc(shape[0] * shape[1]), COW_ON_DEVICE);
	OK(cow_gpu_copy(&gpu, &all, &row, shape, 2, 1, NULL));
	t_device_write((char *)all.data + shape[0] * shape[1] - 2, "\x80\x80", 2);
	t_device_write((char *)row.data + shape[1] - 2, "\x80\x80", 2);
	OK(cow_gpu_compare(&gpu, &all, &row, shape, 2, 0, 0, &result));
	EQUAL(result.failures, 2 * (shape[0] - 1));
	t_device_free(row.data);
	t_device_free(all.data);
}
