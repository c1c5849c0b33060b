# SPDX-License-Identifier: LGPL-2.1-or-later
check_PROGRAMS += tests/copy/copy tests/copy/pool
TESTS += tests/copy/copy tests/copy/pool
thread_tests += tests/copy/pool
EXTRA_DIST += tests/copy/test_numbers.py tests/bench/copy_cases.py tests/bench/copy_peers.py

tests_copy_copy_SOURCES = tests/copy/cases.c tests/copy/cases.h tests/copy/compare.c \
	tests/copy/convert.c tests/copy/emulated.c tests/copy/strided.c
tests_copy_copy_CPPFLAGS = $(test_cppflags)
# The emulated vectors are passed in memory, which the compiler would remark on.
tests_copy_copy_CFLAGS = $(AM_CFLAGS) -Wno-psabi
tests_copy_copy_LDADD = $(test_libs)
tests_copy_pool_LDADD = libcowshm-test.la

EXTRA_PROGRAMS += tests/bench/copy tests/bench/compare
tests_bench_copy_LDADD = libcowshm.la
tests_bench_compare_LDADD = libcowshm.la
benchmarks += bench-copy bench-compare

copy_peers = $(PYTHON) $(srcdir)/tests/bench/copy_peers.py .libs/libcowshm.so

bench-copy: tests/bench/copy
	tests/bench/copy
	$(copy_peers) hptt --threads 1 2 --peers
	$(copy_peers) random everyday
	$(copy_peers) cache short --peers
	$(copy_peers) convert --peers torch
	COWSHM_DISABLE=avx512 ATEN_CPU_CAPABILITY=avx2 $(copy_peers) convert --peers torch

bench-compare: tests/bench/compare
	tests/bench/compare
	$(copy_peers) compare --threads 1 2
