/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Turning a box into kernel launches. */
#include "gpu/job.h"

static unsigned bits_for(uint64_t count)
{
	return count > 1 ? 64 - __builtin_clzll(count - 1) : 0;
}

/* The divisions are Granlund and Montgomery's, by a multiplier that is rounded up. */
static void make_walk(struct cw_walk *walk, const struct cw_box *box)
{
	walk->count = cw_box_count(box);
	walk->ndim = box->ndim;
	for (int side = 0; side < CW_SIDES; side++)
		walk->at[side] = box->at[side];
	for (int i = 0; i < box->ndim; i++) {
		const struct cw_dim *dim = &box->dim[i];
		uint64_t n = dim->n, shift = bits_for(n);

		walk->dim[i] = (struct cw_walk_dim){ n,
						     (((UINT64_C(1) << shift) - n) << 32) / n + 1,
						     shift,
						     { dim->step[0], dim->step[1], dim->step[2] } };
	}
}

static int launch(const struct cw_job *job, enum cw_kernel kernel, uint32_t blocks, void *argument)
{
	return CU(cuLaunchKernel, job->visit.device->kernels[kernel], blocks, 1, 1, CW_THREADS, 1,
		  1, 0, job->visit.stream, &argument, NULL);
}

/* The bits that are set in any address or step, from axis @first on. */
static uint64_t address_bits(const struct cw_box *box, int first)
{
	uint64_t bits = box->at[CW_TO] | box->at[CW_FROM];

	for (int i = first; i < box->ndim; i++)
		bits |= box->dim[i].step[CW_TO] | box->dim[i].step[CW_FROM];
	return bits;
}

/* A plain copy has no types: move the widest units that its runs and addresses allow. */
static void widen(struct cw_box *box)
{
	int runs = !!cw_box_dma_axes(box, 0);
	int64_t run = box->elem[0] * (runs ? box->dim[0].n : 1);
	int64_t unit = 1 << __builtin_ctzll(CW_VECTOR | run | address_bits(box, runs));

	box->dim[runs ? 0 : box->ndim++] = (struct cw_dim){ run / unit, { unit, unit } };
	box->elem[0] = box->elem[1] = unit;
	cw_box_order(box, CW_TO);
}

/* The axis along which the source is densest, if that is not the destination's; else 0. */
static int source_axis(const struct cw_box *box)
{
	int best = 0;

	for (int i = 1; i < box->ndim; i++)
		if (box->dim[i].step[CW_FROM] &&
		    __builtin_llabs(box->dim[i].step[CW_FROM]) <
			    __builtin_llabs(box->dim[best].step[CW_FROM]))
			best = i;
	return box->dim[0].n * box->dim[best].n >= CW_THREADS ? best : 0;
}

/* Make @dim count tiles. Their first position along it goes in the third number, at @shift. */
static struct cw_tile_axis cut(struct cw_dim *dim, unsigned bits, int shift)
{
	struct cw_tile_axis axis = { dim->n, bits, { dim->step[0], dim->step[1] } };

	dim->n = (int64_t)cw_div_up(dim->n, 1U << bits);
	dim->step[CW_POSITION] = INT64_C(1) << shift;
	for (int side = 0; side < CW_SIDES; side++)
		dim->step[side] *= dim->n > 1 ? 1 << bits : 0;
	return axis;
}

/* As square as the extents allow. A short axis, such as three colours, leaves more to the other. */
static void cut_tiles(struct cw_move_argument *how, struct cw_box *box, int y)
{
	unsigned room = bits_for(CW_TILE_ROUNDS(box->elem[CW_FROM]) * CW_THREADS);
	unsigned x_most = MIN(bits_for(box->dim[0].n), CW_THREAD_BITS);
	unsigned y_most = MIN(bits_for(box->dim[y].n), CW_THREAD_BITS);
	unsigned y_bits = MIN(y_most, MAX(room / 2, room - x_most));

	how->x = cut(&box->dim[0], MIN(x_most, room - y_bits), 0);
	how->y = cut(&box->dim[y], y_bits, 32);
}

static int launch_move(const struct cw_job *job, struct cw_box box, struct cw_move_argument *how)
{
	unsigned size_bits = bits_for(box.elem[CW_FROM]);
	int y;

	if (cw_box_count(&box) >= CW_WALK_MAX) {
		struct cw_box rest = cw_box_halve(&box);

		return launch_move(job, box, how) ?: launch_move(job, rest, how);
	}
	y = source_axis(&box);
	if (y)
		cut_tiles(how, &box, y);
	make_walk(&how->walk, &box);
	if (y)
		return launch(job, CW_KERNEL_tiles_1 + size_bits, how->walk.count, how);
	return launch(job, CW_KERNEL_rows_1 + size_bits,
		      cw_div_up(how->walk.count, CW_ROW_ROUNDS * CW_THREADS), how);
}

int cw_launch_copy(const struct cw_job *job, struct cw_box box, bool converts)
{
	struct cw_move_argument how = { .scale = job->order.scale };

	cw_box_order(&box, CW_TO);
	if (converts) {
		how.to = job->order.dtype[CW_TO];
		how.from = job->order.dtype[CW_FROM];
	} else if (cw_box_is_run(&box)) {
		return CU(cuMemcpyDtoDAsync, box.at[CW_TO], box.at[CW_FROM],
			  cw_box_span(&box, CW_TO), job->visit.stream);
	} else {
		widen(&box);
	}
	return launch_move(job, box, &how);
}

static int launch_groups(struct cw_job *job, struct cw_box box)
{
	struct cw_compare_argument *how = &job->compare;
	struct cw_merge_argument merge = { .sum = job->tallies };
	uint32_t blocks;

	if (cw_box_count(&box) >= CW_WALK_MAX) {
		struct cw_box rest = cw_box_halve(&box);

		return launch_groups(job, box) ?: launch_groups(job, rest);
	}
	make_walk(&how->walk, &box);
	blocks = MIN(cw_div_up(how->walk.count, CW_THREADS), cw_compare_blocks(job->visit.device));
	how->tallies = job->tallies + sizeof(struct cw_tally);
	merge.tallies = job->tallied ? job->tallies : how->tallies;
	merge.count = blocks + job->tallied;
	job->tallied = true;
	return launch(job, CW_KERNEL_compare, blocks, how) ?:
							     launch(job, CW_KERNEL_merge, 1, &merge);
}

int cw_launch_compare(struct cw_job *job, struct cw_box box)
{
	int64_t per_vector = CW_VECTOR / box.elem[0], whole;
	int err;

	cw_box_order(&box, CW_TO);
	whole = box.dim[0].n - box.dim[0].n % per_vector;
	job->compare.size = box.elem[0];
	job->compare.index_step = box.dim[0].step[CW_POSITION];
	if (whole && cw_box_dma_axes(&box, 0) && address_bits(&box, 1) % CW_VECTOR == 0) {
		struct cw_box vectors = box;

		vectors.dim[0].n = whole / per_vector;
		box.dim[0].n -= whole;
		for (int side = 0; side < CW_SIDES; side++) {
			vectors.dim[0].step[side] *= per_vector;
			box.at[side] += whole * box.dim[0].step[side];
		}
		job->compare.group = CW_VECTOR;
		err = launch_groups(job, vectors);
		if (err || !box.dim[0].n)
			return err;
	}
	job->compare.group = job->compare.size;
	return launch_groups(job, box);
}
