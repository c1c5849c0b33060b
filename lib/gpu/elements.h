/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The elements of a transfer or comparison, in bytes on both sides. Nothing here needs a GPU. */
#ifndef CW_GPU_ELEMENTS_H
#define CW_GPU_ELEMENTS_H

#include <cowshm/gpu.h>

#include "os/util.h"

/* A comparison has its first operand in the place of the destination. */
enum cw_elements_side {
	CW_TO,
	CW_FROM,
	CW_POSITION, /* the row-major index, which only a comparison follows; else 0 throughout */
	CW_SIDES
};

struct cw_dim {
	int64_t n;
	int64_t step[CW_SIDES];
};

struct cw_elements {
	int ndim; /* 0 if there are no elements */
	uint64_t at[CW_SIDES];
	int64_t elem[2];
	struct cw_dim dim[COW_MAX_DIMS + 1]; /* innermost first; one to spare */
};

/* Check a call's arguments. With @writes the first array is a destination, else an operand. */
int cw_elements_init(struct cw_elements *elements, const char *verb,
		     const struct cow_gpu_array arrays[2], const int64_t *shape, int ndim,
		     bool writes);
/* @size adjacent bytes. */
struct cw_elements cw_elements_of_bytes(uint64_t to, uint64_t from, size_t size);

/* Sort by the steps of @side, turned to be positive and with zeros last, and merge what can be. */
void cw_elements_order(struct cw_elements *elements, int side);
/* Cut the outermost axis in two: @elements keep the first half. It needs two elements or more. */
struct cw_elements cw_elements_halve(struct cw_elements *elements);
/*
 * Lay @side out at @at without gaps, in the elements' order, like the other side in type and
 * repeats.
 */
void cw_elements_pack(struct cw_elements *elements, int side, uint64_t at);
/* Drop the axes along which @side repeats itself. */
void cw_elements_distinct(struct cw_elements *elements, int side);

uint64_t cw_elements_count(const struct cw_elements *elements);
/* The bytes of @side's elements, each counted once however often a zero step repeats it. */
uint64_t cw_elements_bytes(const struct cw_elements *elements, int side);
uint64_t cw_elements_lowest(const struct cw_elements *elements, int side);
/* From the lowest element to the end of the highest. */
uint64_t cw_elements_span(const struct cw_elements *elements, int side);
/* How many axes one DMA can take: 0 unless the first is a run on both sides, and at most 3. */
int cw_elements_dma_axes(const struct cw_elements *elements, int64_t max_pitch);

static inline bool cw_elements_is_run(const struct cw_elements *elements)
{
	return elements->ndim == 1 && cw_elements_dma_axes(elements, 0);
}

#endif
