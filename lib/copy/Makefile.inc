# SPDX-License-Identifier: LGPL-2.1-or-later
pkginclude_HEADERS += include/cowshm/copy.h include/cowshm/dtype.h
dist_doc_DATA += docs/copy.md

noinst_LTLIBRARIES += libcopy.la
core_libs += libcopy.la
# Loading two fields as one vector, just after storing them singly, waits for all streaming stores.
libcopy_la_CFLAGS = $(AM_CFLAGS) -fno-tree-slp-vectorize
libcopy_la_SOURCES = \
	lib/copy/compare.c \
	lib/copy/copy.h lib/copy/flat.c \
	lib/copy/dtype.c \
	lib/copy/few.c \
	lib/copy/kernels.h lib/copy/tuning.c \
	lib/copy/layout.c lib/copy/layout.h \
	lib/copy/pair.h lib/copy/scalar.h \
	lib/copy/plan.c lib/copy/plan.h lib/copy/tile.c \
	lib/copy/pool.c lib/copy/pool.h \
	lib/copy/prefetch.c lib/copy/run.c lib/copy/strip.c lib/copy/worker.h \
	lib/copy/report.c \
	lib/copy/simd/pace.h lib/copy/simd/move.h lib/copy/simd/numbers.h \
	lib/copy/simd/tiles.h lib/copy/simd/write.h \
	lib/copy/simd/avx2.c lib/copy/simd/avx512.c lib/copy/simd/portable.c \
	lib/copy/simd/table.h lib/copy/simd/types.h \
	lib/copy/strided.c
