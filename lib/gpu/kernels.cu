/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The device's code: strided copy with conversion, and comparison.
 *
 * A kernel is written for a whole block. EACH_THREAD is a step that all its threads take, and ends
 * in a barrier; what lies outside the steps is the same in every thread. Written so, this file is
 * also C, and the tests run it on the host with other definitions of the macros below.
 */
#include "copy/pair.h"
#include "gpu/kernels.h"

#ifdef __CUDACC__
/* With 4 blocks to a multiprocessor there are enough loads in flight to fill the memory bus. */
#define KERNEL(name, type)                                          \
	extern "C" __global__ void __launch_bounds__(CW_THREADS, 4) \
		cw_##name(const __grid_constant__ struct cw_##type##_argument argument)
#define INLINE static __device__ __forceinline__
#define SELDOM static __device__ __noinline__
#define UNROLL _Pragma("unroll")
#define SHARED __shared__
#define BLOCK blockIdx.x
#define BLOCKS gridDim.x
#define EACH_THREAD(t) for (uint32_t t = threadIdx.x, once = 1; once; once = 0, __syncthreads())
/* A variable that each thread keeps from step to step is an array, with this index. */
#define PER_THREAD(type, name) type name[1]
#define MINE(t) (0 * (t))
/* Device memory, for one aligned access, and for accesses byte by byte. */
#define GLOBAL(address, size) ((void *)(address))
#define GLOBAL_BYTES GLOBAL
#endif

struct __attribute__((aligned(CW_VECTOR))) unit {
	uint64_t low, high;
};

INLINE struct unit load(const void *at, uint32_t size)
{
	struct unit unit = { 0, 0 };

	if (size == 16)
		return *(const struct unit *)at;
	unit.low = size == 8 ? *(const uint64_t *)at :
		   size == 4 ? *(const uint32_t *)at :
		   size == 2 ? *(const uint16_t *)at :
			       *(const uint8_t *)at;
	return unit;
}

INLINE void store(void *at, uint32_t size, struct unit unit)
{
	if (size == 16)
		*(struct unit *)at = unit;
	else if (size == 8)
		*(uint64_t *)at = unit.low;
	else if (size == 4)
		*(uint32_t *)at = (uint32_t)unit.low;
	else if (size == 2)
		*(uint16_t *)at = (uint16_t)unit.low;
	else
		*(uint8_t *)at = (uint8_t)unit.low;
}

INLINE void locate(const struct cw_walk *walk, uint32_t item, uint64_t at[3])
{
	UNROLL
	for (int side = 0; side < 3; side++)
		at[side] = walk->at[side];
	for (int i = 0; i < walk->ndim; i++) {
		const struct cw_walk_dim *dim = &walk->dim[i];
		uint32_t rest =
			((uint32_t)((uint64_t)item * dim->magic >> 32) + item) >> dim->shift;

		UNROLL
		for (int side = 0; side < 3; side++)
			at[side] += (item - rest * dim->n) * dim->step[side];
		item = rest;
	}
}

/* Of uint8, float16, bfloat16 or float32, in the low bits. */
INLINE float as_float(uint32_t bits, enum cow_dtype dtype)
{
	return dtype == COW_FLOAT32  ? cw_float_of_bits(bits) :
	       dtype == COW_FLOAT16  ? cw_from_float16((uint16_t)bits) :
	       dtype == COW_BFLOAT16 ? cw_from_bfloat16((uint16_t)bits) :
				       (float)bits;
}

/* To nearest, ties to even. A NaN stays one. */
INLINE uint16_t as_bfloat16(float value)
{
	uint32_t bits = cw_bits_of_float(value);

	return (uint16_t)((isnan(value) ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >>
			  16);
}

/* Of the two floats around @value, the odd one: a second rounding then does what one would. */
INLINE float narrow_to_odd(double value)
{
	float nearest = (float)value;
	uint32_t bits = cw_bits_of_float(nearest);

	if ((double)nearest == value || isnan(value))
		return nearest;
	return cw_float_of_bits((bits - (fabs((double)nearest) > fabs(value))) | 1);
}

/* Convert an element of @size bytes, to the same bits as cow_convert_strided() does. */
INLINE void store_converted(const struct cw_move_argument *how, uint64_t at, uint32_t size,
			    uint64_t bits)
{
	double wide;
	float value;

	if (size == 8 || how->to == COW_FLOAT64) {
		if (size == 8)
			memcpy(&wide, &bits, sizeof(wide));
		else
			wide = as_float((uint32_t)bits, how->from);
		wide *= how->scale;
		if (how->to == COW_FLOAT64) {
			*(double *)GLOBAL(at, 8) = wide;
			return;
		}
		value = how->to == COW_FLOAT32 ? (float)wide : narrow_to_odd(wide);
	} else {
		value = as_float((uint32_t)bits, how->from) * (float)how->scale;
	}
	if (how->to == COW_FLOAT32)
		*(float *)GLOBAL(at, 4) = value;
	else
		*(uint16_t *)GLOBAL(at, 2) =
			how->to == COW_FLOAT16 ? cw_to_float16(value) : as_bfloat16(value);
}

/* Neighbouring threads take neighbouring units, and each has all its loads in flight at once. */
INLINE void rows(const struct cw_move_argument *how, uint32_t size)
{
	EACH_THREAD (t) {
		uint32_t first = BLOCK * CW_ROW_ROUNDS * CW_THREADS + t;
		uint64_t at[CW_ROW_ROUNDS][3];
		struct unit units[CW_ROW_ROUNDS];

		UNROLL
		for (uint32_t k = 0; k < CW_ROW_ROUNDS; k++) {
			uint32_t item = first + k * CW_THREADS;

			locate(&how->walk, item < how->walk.count ? item : 0, at[k]);
			units[k] = load(GLOBAL(at[k][1], size), size);
		}
		UNROLL
		for (uint32_t k = 0; k < CW_ROW_ROUNDS; k++) {
			if (first + k * CW_THREADS >= how->walk.count)
				continue;
			if (size < CW_VECTOR && how->to)
				store_converted(how, at[k][0], size, units[k].low);
			else
				store(GLOBAL(at[k][0], size), size, units[k]);
		}
	}
}

/* A block's tile along one axis. */
struct edge {
	uint32_t n, bits;
	uint32_t pitch; /* in shared memory, in bytes */
	int64_t step;	/* of the side that is being read or written */
};

/* A thread's units of a tile: one from every few lines. */
struct share {
	uint32_t count, cell, cell_step;
	uint64_t at;
	int64_t step;
};

INLINE struct share share_of(uint32_t t, uint64_t at, struct edge along, struct edge across)
{
	uint32_t place = t & ((1U << along.bits) - 1), line = t >> along.bits;
	uint32_t skip = CW_THREAD_BITS - along.bits;
	struct share share;

	share.count = place < along.n && line < across.n ? ((across.n - line - 1) >> skip) + 1 : 0;
	share.cell = place * along.pitch + line * across.pitch;
	share.cell_step = across.pitch << skip;
	share.at = at + place * (uint64_t)along.step + line * (uint64_t)across.step;
	share.step = (int64_t)((uint64_t)across.step << skip);
	return share;
}

INLINE struct edge edge_of(const struct cw_tile_axis *axis, uint32_t first, uint32_t pitch)
{
	uint32_t full = 1U << axis->bits, left = axis->n - first;
	struct edge edge = { left < full ? left : full, axis->bits, pitch, axis->step[1] };

	return edge;
}

/*
 * Read a tile along y and write it along x, so that both are coalesced. The longer edge is padded
 * by one unit, which spreads a walk across it over the banks of shared memory.
 */
INLINE void tiles(const struct cw_move_argument *how, uint32_t size)
{
	SHARED struct unit cells[CW_THREADS * 4 + 64];
	bool wide = how->x.bits >= how->y.bits;
	uint32_t pitch = size * ((1U << (wide ? how->x.bits : how->y.bits)) + 1);
	struct edge x, y;
	uint64_t at[3];

	locate(&how->walk, BLOCK, at);
	x = edge_of(&how->x, (uint32_t)at[2], wide ? size : pitch);
	y = edge_of(&how->y, (uint32_t)(at[2] >> 32), wide ? pitch : size);
	EACH_THREAD (t) {
		struct share in = share_of(t, at[1], y, x);
		struct unit units[CW_TILE_ROUNDS(1)];

		UNROLL
		for (uint32_t k = 0; k < CW_TILE_ROUNDS(size); k++, in.at += in.step)
			if (k < in.count)
				units[k] = load(GLOBAL(in.at, size), size);
		UNROLL
		for (uint32_t k = 0; k < CW_TILE_ROUNDS(size); k++, in.cell += in.cell_step)
			if (k < in.count)
				store((char *)cells + in.cell, size, units[k]);
	}
	x.step = how->x.step[0];
	y.step = how->y.step[0];
	EACH_THREAD (t) {
		struct share out = share_of(t, at[0], x, y);
		const char *cell = (const char *)cells;

		if (size < CW_VECTOR && how->to) {
			for (; out.count--; out.at += out.step, out.cell += out.cell_step)
				store_converted(how, out.at, size, load(cell + out.cell, size).low);
			continue;
		}
		UNROLL
		for (uint32_t k = 0; k < CW_TILE_ROUNDS(size);
		     k++, out.at += out.step, out.cell += out.cell_step)
			if (k < out.count)
				store(GLOBAL(out.at, size), size, load(cell + out.cell, size));
	}
}

#define MOVERS(size)                    \
	KERNEL(rows_##size, move)       \
	{                               \
		rows(&argument, size);  \
	}                               \
	KERNEL(tiles_##size, move)      \
	{                               \
		tiles(&argument, size); \
	}

MOVERS(1)
MOVERS(2)
MOVERS(4)
MOVERS(8)
MOVERS(16)

/* Sum up the tallies of a block's threads, taking the worst pair that is left, eight times. */
INLINE void reduce(struct cw_tally *tallies, uint64_t to)
{
	SHARED uint64_t failures[CW_THREADS];
	SHARED struct cow_mismatch heads[CW_THREADS];
	struct cw_tally *sum = (struct cw_tally *)GLOBAL(to, sizeof(*sum));
	PER_THREAD(int, taken);
	int found;

	EACH_THREAD (t) {
		failures[t] = tallies[MINE(t)].failures;
		taken[MINE(t)] = 0;
	}
	for (uint32_t half = CW_THREADS / 2; half; half /= 2)
		EACH_THREAD (t)
			if (t < half)
				failures[t] += failures[t + half];
	found = failures[0] < COW_COMPARE_WORST ? (int)failures[0] : COW_COMPARE_WORST;
	for (int rank = 0; rank < found; rank++) {
		EACH_THREAD (t) {
			heads[t].error = -1;
			heads[t].index = UINT64_MAX;
			if (taken[MINE(t)] < tallies[MINE(t)].nworst)
				heads[t] = tallies[MINE(t)].worst[taken[MINE(t)]];
		}
		for (uint32_t half = CW_THREADS / 2; half; half /= 2)
			EACH_THREAD (t)
				if (t < half && cw_is_worse(&heads[t + half], &heads[t]))
					heads[t] = heads[t + half];
		EACH_THREAD (t) {
			const struct cw_tally *mine = &tallies[MINE(t)];

			if (taken[MINE(t)] < mine->nworst &&
			    mine->worst[taken[MINE(t)]].index == heads[0].index)
				sum->worst[rank] = mine->worst[taken[MINE(t)]++];
		}
	}
	EACH_THREAD (t) {
		if (t)
			continue;
		sum->failures = failures[0];
		sum->nworst = found;
	}
}

/* The exact rule, for each element of a group. */
SELDOM void judge(const struct cw_compare_argument *how, uint32_t item, struct cw_tally *tally)
{
	uint64_t at[3];

	locate(&how->walk, item, at);
	for (uint32_t done = 0; done < how->group; done += how->size, at[2] += how->index_step) {
		struct cow_mismatch pair;

		pair.index = at[2];
		pair.error = 0;
		pair.a = cw_value_at(GLOBAL_BYTES(at[0] + done, how->size), how->dtype);
		pair.b = cw_value_at(GLOBAL_BYTES(at[1] + done, how->size), how->dtype);
		if (cw_pair_fails(&pair.a, &pair.b, how->dtype, how->tolerance, how->flags,
				  &pair.error)) {
			tally->failures++;
			cw_keep_worst(tally->worst, &tally->nworst, &pair);
		}
	}
}

/* The strict "less" is false for NaN and for an infinity against anything but itself. */
INLINE bool floats_pass(uint64_t a, uint64_t b, enum cow_dtype dtype, float tolerance)
{
	bool pass = true;

	UNROLL
	for (int shift = 0; shift < 64; shift += dtype == COW_FLOAT32 ? 32 : 16) {
		float x = as_float((uint32_t)(a >> shift), dtype);
		float y = as_float((uint32_t)(b >> shift), dtype);

		pass &= (x == y) | (fabsf(x - y) < tolerance * (fmaxf(fabsf(x), fabsf(y)) + 1));
	}
	return pass;
}

/* Whether 8 bytes of elements surely pass. Most devices are slow at float64. */
INLINE bool words_pass(const struct cw_compare_argument *how, uint64_t a, uint64_t b)
{
	double x, y;

	switch (how->dtype) {
	case COW_FLOAT16:
		return floats_pass(a, b, COW_FLOAT16, how->surely);
	case COW_BFLOAT16:
		return floats_pass(a, b, COW_BFLOAT16, how->surely);
	case COW_FLOAT32:
		return floats_pass(a, b, COW_FLOAT32, how->surely);
	case COW_FLOAT64:
		memcpy(&x, &a, sizeof(x));
		memcpy(&y, &b, sizeof(y));
		return x == y || fabs(x - y) < how->tolerance * (fmax(fabs(x), fabs(y)) + 1);
	default:
		return how->dtype <= COW_UINT64 && a == b;
	}
}

#define COMPARE_ROUNDS 2

INLINE void compare_groups(const struct cw_compare_argument *how, uint32_t first, uint32_t group,
			   struct cw_tally *tally)
{
	uint32_t count = how->walk.count, stride = BLOCKS * CW_THREADS;

	for (; first < count; first += COMPARE_ROUNDS * stride) {
		struct unit a[COMPARE_ROUNDS], b[COMPARE_ROUNDS];
		uint32_t doubtful = 0;

		UNROLL
		for (uint32_t k = 0; k < COMPARE_ROUNDS; k++) {
			uint64_t at[3];

			locate(&how->walk, first + k * stride < count ? first + k * stride : first,
			       at);
			a[k] = load(GLOBAL(at[0], group), group);
			b[k] = load(GLOBAL(at[1], group), group);
		}
		UNROLL
		for (uint32_t k = 0; k < COMPARE_ROUNDS; k++)
			if (!words_pass(how, a[k].low, b[k].low) ||
			    (group == CW_VECTOR && !words_pass(how, a[k].high, b[k].high)))
				doubtful |= 1U << k;
		for (uint32_t item = first; doubtful && item < count;
		     item += stride, doubtful >>= 1)
			if (doubtful & 1)
				judge(how, item, tally);
	}
}

KERNEL(compare, compare)
{
	PER_THREAD(struct cw_tally, tallies);

	EACH_THREAD (t) {
		struct cw_tally *mine = &tallies[MINE(t)];
		uint32_t first = BLOCK * CW_THREADS + t;

		mine->failures = 0;
		mine->nworst = 0;
		/* A complex element is aligned only as its parts are. */
		if (argument.dtype >= COW_COMPLEX64)
			for (; first < argument.walk.count; first += BLOCKS * CW_THREADS)
				judge(&argument, first, mine);
		else if (argument.group == CW_VECTOR)
			compare_groups(&argument, first, CW_VECTOR, mine);
		else
			compare_groups(&argument, first, argument.size, mine);
	}
	reduce(tallies, argument.tallies + BLOCK * sizeof(*tallies));
}

KERNEL(merge, merge)
{
	PER_THREAD(struct cw_tally, tallies);

	EACH_THREAD (t) {
		struct cw_tally *mine = &tallies[MINE(t)];

		mine->failures = 0;
		mine->nworst = 0;
		for (uint32_t i = t; i < argument.count; i += CW_THREADS) {
			const struct cw_tally *part = (const struct cw_tally *)GLOBAL(
				argument.tallies + i * sizeof(*part), sizeof(*part));

			mine->failures += part->failures;
			for (int k = 0; k < part->nworst; k++)
				cw_keep_worst(mine->worst, &mine->nworst, &part->worst[k]);
		}
	}
	reduce(tallies, argument.sum);
}
