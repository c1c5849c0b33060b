/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The kernels' names and arguments. Valid C and CUDA. */
#ifndef CW_GPU_KERNELS_H
#define CW_GPU_KERNELS_H

#include <cowshm/copy.h>

#define CW_THREAD_BITS 8
#define CW_THREADS (1U << CW_THREAD_BITS)
/* The widest load, in bytes. */
#define CW_VECTOR 16
/*
 * Units that each thread of a "rows" kernel moves, and of a "tiles" kernel: 16 KiB a tile at most.
 */
#define CW_ROW_ROUNDS 4
#define CW_TILE_ROUNDS(size) ((size) <= 4 ? 16 : 64 / (size))
/* A walk has fewer items than this, so that its divisions can be 32-bit multiplications. */
#define CW_WALK_MAX (UINT64_C(1) << 31)

/* X(name, argument). The copying kernels come in the order of the size of the source's unit. */
/* clang-format off */
#define CW_KERNELS(X) \
	X(rows_1, move) X(rows_2, move) X(rows_4, move) X(rows_8, move) X(rows_16, move) \
	X(tiles_1, move) X(tiles_2, move) X(tiles_4, move) X(tiles_8, move) X(tiles_16, move) \
	X(compare, compare) X(merge, merge)
/* clang-format on */

struct cw_walk_dim {
	uint32_t n, magic, shift; /* i / n is ((i * magic >> 32) + i) >> shift */
	int64_t step[3];
};

/* Items in row-major order, each with a destination, a source and a third number. */
struct cw_walk {
	uint32_t count;
	int ndim;
	uint64_t at[3];
	struct cw_walk_dim dim[COW_MAX_DIMS + 1]; /* innermost first */
};

struct cw_tile_axis {
	uint32_t n;
	uint32_t bits; /* a tile has 1 << bits of them */
	int64_t step[2];
};

struct cw_move_argument {
	/* Of units; or of tiles, whose third number is their first y << 32 | their first x. */
	struct cw_walk walk;
	/* A tile's axes: x is the destination's innermost, y the source's. */
	struct cw_tile_axis x, y;
	enum cow_dtype to, from; /* 0 for a plain copy */
	double scale;
};

struct cw_tally {
	uint64_t failures;
	int nworst;
	struct cow_mismatch worst[COW_COMPARE_WORST];
};

struct cw_compare_argument {
	struct cw_walk walk; /* of groups, whose third number is the index of their first element */
	uint32_t size, group; /* the bytes of an element, and of a group: that, or CW_VECTOR */
	int64_t index_step;   /* within a group */
	enum cow_dtype dtype;
	unsigned flags;
	double tolerance;
	float surely; /* a tolerance so much smaller that float32 arithmetic cannot misjudge it */
	uint64_t tallies; /* gets one for each block */
};

/* One block sums up @count tallies. @sum may be one of them. */
struct cw_merge_argument {
	uint64_t sum, tallies;
	uint32_t count;
};

#endif
