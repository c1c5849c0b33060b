/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Every kernel, built from the operations of the file that includes this. */
#ifndef CW_COPY_SIMD_TABLE_H
#define CW_COPY_SIMD_TABLE_H

#include "copy/simd/move.h"
#include "copy/simd/numbers.h"
#include "copy/simd/tiles.h"
#include "copy/simd/write.h"

#define KERNELS(title)                                                                       \
	{                                                                                    \
		.name = (title), .vector = VECTOR, .window = WINDOW, .least_row = LEAST_ROW, \
		.move = move, .tiles = tiles, .catch_up = catch_up, .finish = finish,        \
		.stream_flat = stream_flat, .equal = equal, .convert = convert,              \
		.skip_passing = skip_passing, .count_failures = count_failures               \
	}

#endif
