/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * For cowshm show: reading a tensor through cow_peek_bytes(), a piece at a time, and widening each
 * element to a union cow_value. Nothing is held meanwhile, so any read can fail with -ESTALE
 * because the name was published anew.
 */
#include "regions/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A piece of a tensor is read at once. This keeps it, and its values, in the cache. */
#define PIECE_ELEMENTS 32768
#define PIECE_BYTES (PIECE_ELEMENTS * sizeof(union cow_value))

static double decode_float8(uint8_t byte, enum cow_dtype dtype)
{
	bool e4m3 = dtype == COW_FLOAT8_E4M3FN || dtype == COW_FLOAT8_E4M3FNUZ;
	bool one_zero = dtype == COW_FLOAT8_E4M3FNUZ || dtype == COW_FLOAT8_E5M2FNUZ;
	int bits = e4m3 ? 3 : 2, bias = (e4m3 ? 7 : 15) + one_zero;
	int exponent = (byte & 0x7f) >> bits, fraction = byte & ((1 << bits) - 1);
	double value = ldexp(fraction + (exponent ? 1 << bits : 0), MAX(exponent, 1) - bias - bits);

	if (dtype == COW_FLOAT8_E8M0FNU)
		return byte == 0xff ? NAN : ldexp(1, byte - 127);
	if (one_zero ? byte == 0x80 : e4m3 ? (byte & 0x7f) == 0x7f : exponent == 31)
		value = fraction || one_zero ? NAN : INFINITY;
	return byte & 0x80 ? -value : value;
}

#define WIDEN(type, member)                \
	for (size_t i = 0; i < count; i++) \
	to[i].member = ((const type *)from)[i]

/* @from is aligned and dense. */
static int decode(enum cow_dtype dtype, const void *from, size_t count, union cow_value *to)
{
	const int64_t shape[] = { count, 1 + (cow_dtype_kind(dtype) == 'c') };
	const int64_t strides[] = { 2, 1 }, dense[] = { shape[1], 1 };

	switch (cow_dtype_kind(dtype) == 'p' ? COW_UINT8 : dtype) {
	case COW_BOOL:
		WIDEN(uint8_t, u) != 0;
		return 0;
	case COW_INT8:
		for (size_t i = 0; i < count; i++)
			to[i].i = (((const uint8_t *)from)[i] ^ 0x80) - 0x80;
		return 0;
	case COW_INT16:
		WIDEN(int16_t, i);
		return 0;
	case COW_INT32:
		WIDEN(int32_t, i);
		return 0;
	case COW_UINT8:
		WIDEN(uint8_t, u);
		return 0;
	case COW_UINT16:
		WIDEN(uint16_t, u);
		return 0;
	case COW_UINT32:
		WIDEN(uint32_t, u);
		return 0;
	case COW_INT64:
	case COW_UINT64:
		WIDEN(uint64_t, u);
		return 0;
	case COW_FLOAT8_E4M3FN:
	case COW_FLOAT8_E5M2:
	case COW_FLOAT8_E4M3FNUZ:
	case COW_FLOAT8_E5M2FNUZ:
	case COW_FLOAT8_E8M0FNU:
		for (size_t i = 0; i < count; i++)
			to[i].f = decode_float8(((const uint8_t *)from)[i], dtype);
		return 0;
	case COW_COMPLEX64:
		dtype = COW_FLOAT32;
		break;
	case COW_COMPLEX128:
		dtype = COW_FLOAT64;
		break;
	default:
		break;
	}
	return cow_convert_strided(to, strides, COW_FLOAT64, from, dense, dtype, shape, 2, 1);
}

int read_value(struct source *source, int64_t element, union cow_value *out)
{
	int64_t size = cow_dtype_size(source->layout.dtype);
	union cow_value raw;
	int error = cow_peek_bytes(source->region, source->name, &source->stamp,
				   source->layout.offset + element * size, size, &raw);

	return error ? error : decode(source->layout.dtype, &raw, 1, out);
}

int decode_value(enum cow_dtype dtype, const void *at, union cow_value *out)
{
	union cow_value raw;

	memcpy(&raw, at, cow_dtype_size(dtype));
	return decode(dtype, &raw, 1, out);
}

struct scan {
	struct source *source;
	struct statistics found; /* with the sum for a mean */
	char span[PIECE_BYTES];
	union cow_value dense[PIECE_ELEMENTS], values[PIECE_ELEMENTS];
};

#define TAKE(member)                                                     \
	do {                                                             \
		if (!found.numbers || value.member < found.least.member) \
			found.least.member = value.member;               \
		if (!found.numbers || value.member > found.most.member)  \
			found.most.member = value.member;                \
		found.mean += value.member;                              \
		found.numbers++;                                         \
	} while (0)

static void take_values(struct scan *scan, enum cow_dtype dtype, size_t count)
{
	struct statistics found = scan->found;
	char kind = cow_dtype_kind(dtype);

	for (size_t i = 0; i < count; i++) {
		union cow_value value = scan->values[i];

		/* Not hypot(), which would tie a wheel to glibc 2.35. */
		if (kind == 'c')
			value.f = isunordered(value.c[0], value.c[1]) ?
					  NAN :
					  __builtin_cabs(__builtin_complex(value.c[0], value.c[1]));
		if (dtype == COW_UINT64) {
			TAKE(u);
		} else if (kind != 'f' && kind != 'c') {
			TAKE(i);
		} else if (isnan(value.f)) {
			found.nans++;
		} else {
			found.infinities += !isfinite(value.f);
			TAKE(f);
		}
	}
	scan->found = found;
}

/* Halve the piece along its longest reach until it is small, both in elements and in memory. */
static int scan_piece(struct scan *scan, struct cow_layout piece)
{
	int64_t item = cow_dtype_size(piece.dtype), extent;
	size_t count = cow_layout_count(&piece), first, size;
	int error = cow_layout_span(&piece, &first, &size), axis = 0;
	struct cow_layout dense;

	if (error)
		return error;
	if (count > PIECE_ELEMENTS || size > PIECE_BYTES) {
		for (int other = 1; other < piece.ndim; other++)
			if (llabs((piece.shape[other] - 1) * piece.strides[other]) >
			    llabs((piece.shape[axis] - 1) * piece.strides[axis]))
				axis = other;
		extent = piece.shape[axis];
		piece.shape[axis] = extent / 2;
		error = scan_piece(scan, piece);
		piece.offset += extent / 2 * piece.strides[axis] * item;
		piece.shape[axis] = extent - extent / 2;
		return error ? error : scan_piece(scan, piece);
	}
	if ((error = cow_peek_bytes(scan->source->region, scan->source->name, &scan->source->stamp,
				    first, size, scan->span)) ||
	    (error = cow_layout_init(&dense, piece.dtype, piece.shape, piece.ndim)) ||
	    (error = cow_copy_strided(scan->dense, dense.strides,
				      scan->span + (piece.offset - first), piece.strides,
				      piece.shape, piece.ndim, item)) ||
	    (error = decode(piece.dtype, scan->dense, count, scan->values)))
		return error;
	take_values(scan, piece.dtype, count);
	return 0;
}

int read_statistics(struct source *source, struct statistics *out)
{
	struct cow_layout distinct = source->layout;
	uint64_t repeats = 1;
	struct scan *scan;
	int error;

	*out = (struct statistics){ 0 };
	if (!cow_layout_count(&distinct))
		return 0;
	/* A broadcast axis repeats every element equally often. */
	for (int axis = 0; axis < distinct.ndim; axis++) {
		if (distinct.strides[axis])
			continue;
		repeats *= distinct.shape[axis];
		distinct.shape[axis] = 1;
	}
	scan = or_die(calloc(1, sizeof(*scan)));
	scan->source = source;
	error = scan_piece(scan, distinct);
	*out = scan->found;
	free(scan);
	out->mean /= MAX(out->numbers, 1);
	out->numbers *= repeats;
	out->nans *= repeats;
	out->infinities *= repeats;
	return error;
}
