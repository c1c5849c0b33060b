/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Turning elements into kernel launches. */
#include "gpu/job.h"

static unsigned bits_for(uint64_t count)
{
	return count > 1 ? 64 - __builtin_clzll(count - 1) : 0;
}

/* The divisions are Granlund and Montgomery's, by a multiplier that is rounded up. */
static void make_walk(struct cw_walk *walk, const struct cw_elements *elements)
{
	walk->count = cw_elements_count(elements);
	walk->ndim = elements->ndim;
	for (int side = 0; side < CW_SIDES; side++)
		walk->at[side] = elements->at[side];
	for (int i = 0; i < elements->ndim; i++) {
		const struct cw_dim *dim = &elements->dim[i];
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
static uint64_t address_bits(const struct cw_elements *elements, int first)
{
	uint64_t bits = elements->at[CW_TO] | elements->at[CW_FROM];

	for (int i = first; i < elements->ndim; i++)
		bits |= elements->dim[i].step[CW_TO] | elements->dim[i].step[CW_FROM];
	return bits;
}

/* A plain copy has no types: move the widest units that its runs and addresses allow. */
static void widen(struct cw_elements *elements)
{
	int runs = !!cw_elements_dma_axes(elements, 0);
	int64_t run = elements->elem[0] * (runs ? elements->dim[0].n : 1);
	int64_t unit = 1 << __builtin_ctzll(CW_VECTOR | run | address_bits(elements, runs));

	elements->dim[runs ? 0 : elements->ndim++] = (struct cw_dim){ run / unit, { unit, unit } };
	elements->elem[0] = elements->elem[1] = unit;
	cw_elements_order(elements, CW_TO);
}

/* The axis along which the source is densest, if that is not the destination's; else 0. */
static int source_axis(const struct cw_elements *elements)
{
	int best = 0;

	for (int i = 1; i < elements->ndim; i++)
		if (elements->dim[i].step[CW_FROM] &&
		    __builtin_llabs(elements->dim[i].step[CW_FROM]) <
			    __builtin_llabs(elements->dim[best].step[CW_FROM]))
			best = i;
	return elements->dim[0].n * elements->dim[best].n >= CW_THREADS ? best : 0;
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
static void cut_tiles(struct cw_move_argument *how, struct cw_elements *elements, int y)
{
	unsigned room = bits_for(CW_TILE_ROUNDS(elements->elem[CW_FROM]) * CW_THREADS);
	unsigned x_most = MIN(bits_for(elements->dim[0].n), CW_THREAD_BITS);
	unsigned y_most = MIN(bits_for(elements->dim[y].n), CW_THREAD_BITS);
	unsigned y_bits = MIN(y_most, MAX(room / 2, room - x_most));

	how->x = cut(&elements->dim[0], MIN(x_most, room - y_bits), 0);
	how->y = cut(&elements->dim[y], y_bits, 32);
}

static int launch_move(const struct cw_job *job, struct cw_elements elements,
		       struct cw_move_argument *how)
{
	unsigned size_bits = bits_for(elements.elem[CW_FROM]);
	int y;

	if (cw_elements_count(&elements) >= CW_WALK_MAX) {
		struct cw_elements rest = cw_elements_halve(&elements);

		return launch_move(job, elements, how) ?: launch_move(job, rest, how);
	}
	y = source_axis(&elements);
	if (y)
		cut_tiles(how, &elements, y);
	make_walk(&how->walk, &elements);
	if (y)
		return launch(job, CW_KERNEL_tiles_1 + size_bits, how->walk.count, how);
	return launch(job, CW_KERNEL_rows_1 + size_bits,
		      cw_div_up(how->walk.count, CW_ROW_ROUNDS * CW_THREADS), how);
}

int cw_launch_copy(const struct cw_job *job, struct cw_elements elements, bool converts)
{
	struct cw_move_argument how = { .scale = job->order.scale };

	cw_elements_order(&elements, CW_TO);
	if (converts) {
		how.to = job->order.dtype[CW_TO];
		how.from = job->order.dtype[CW_FROM];
	} else if (cw_elements_is_run(&elements)) {
		return CU(cuMemcpyDtoDAsync, elements.at[CW_TO], elements.at[CW_FROM],
			  cw_elements_span(&elements, CW_TO), job->visit.stream);
	} else {
		widen(&elements);
	}
	return launch_move(job, elements, &how);
}

static int launch_groups(struct cw_job *job, struct cw_elements elements)
{
	struct cw_compare_argument *how = &job->compare;
	struct cw_merge_argument merge = { .sum = job->tallies };
	uint32_t blocks;

	if (cw_elements_count(&elements) >= CW_WALK_MAX) {
		struct cw_elements rest = cw_elements_halve(&elements);

		return launch_groups(job, elements) ?: launch_groups(job, rest);
	}
	make_walk(&how->walk, &elements);
	blocks = MIN(cw_div_up(how->walk.count, CW_THREADS), cw_compare_blocks(job->visit.device));
	how->tallies = job->tallies + sizeof(struct cw_tally);
	merge.tallies = job->tallied ? job->tallies : how->tallies;
	merge.count = blocks + job->tallied;
	job->tallied = true;
	return launch(job, CW_KERNEL_compare, blocks, how) ?:
							     launch(job, CW_KERNEL_merge, 1, &merge);
}

int cw_launch_compare(struct cw_job *job, struct cw_elements elements)
{
	int64_t per_vector = CW_VECTOR / elements.elem[0], whole;
	int err;

	cw_elements_order(&elements, CW_TO);
	whole = elements.dim[0].n - elements.dim[0].n % per_vector;
	job->compare.size = elements.elem[0];
	job->compare.index_step = elements.dim[0].step[CW_POSITION];
	if (whole && cw_elements_dma_axes(&elements, 0) &&
	    address_bits(&elements, 1) % CW_VECTOR == 0) {
		struct cw_elements vectors = elements;

		vectors.dim[0].n = whole / per_vector;
		elements.dim[0].n -= whole;
		for (int side = 0; side < CW_SIDES; side++) {
			vectors.dim[0].step[side] *= per_vector;
			elements.at[side] += whole * elements.dim[0].step[side];
		}
		job->compare.group = CW_VECTOR;
		err = launch_groups(job, vectors);
		if (err || !elements.dim[0].n)
			return err;
	}
	job->compare.group = job->compare.size;
	return launch_groups(job, elements);
}
