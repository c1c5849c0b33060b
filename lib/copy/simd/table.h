/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Every kernel, built from the operations of the file that includes this. */
#ifndef CW_COPY_SIMD_TABLE_H
#define CW_COPY_SIMD_TABLE_H

#include "copy/simd/arrange.h"
#include "copy/simd/numbers.h"
#include "copy/simd/transpose.h"
#include "copy/simd/write.h"

#define KERNELS(title)                                                                            \
	{                                                                                         \
		.name = (title), .vector = VECTOR, .window = WINDOW, .any_unit = ANY_UNIT,        \
		.move = move, .transpose = transpose, .shuffle = shuffle,                         \
		.fetch_due = fetch_ahead, .store = store_rows, .stream = stream_rows,             \
		.finish = finish, .stream_flat = stream_flat, .equal = equal, .convert = convert, \
		.skip_passing = skip_passing, .count_failures = count_failures                    \
	}

#endif
