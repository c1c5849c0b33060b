# SPDX-License-Identifier: LGPL-2.1-or-later
check_PROGRAMS += tests/copy/copy tests/copy/pool
TESTS += tests/copy/copy tests/copy/pool
thread_tests += tests/copy/pool
EXTRA_DIST += tests/copy/test_numbers.py tests/bench/copy_peers.py

tests_copy_copy_SOURCES = tests/copy/cases.c tests/copy/cases.h tests/copy/compare.c \
	tests/copy/convert.c tests/copy/strided.c
tests_copy_copy_CPPFLAGS = $(test_cppflags)
tests_copy_copy_LDADD = $(test_libs)
tests_copy_pool_LDADD = libcowshm-test.la

EXTRA_PROGRAMS += tests/bench/copy tests/bench/compare
tests_bench_copy_LDADD = libcowshm.la
tests_bench_compare_LDADD = libcowshm.la
benchmarks += bench-copy bench-compare

bench-copy: tests/bench/copy
	tests/bench/copy
	$(PYTHON) $(srcdir)/tests/bench/copy_peers.py copies .libs/libcowshm.so

bench-compare: tests/bench/compare
	tests/bench/compare
	$(PYTHON) $(srcdir)/tests/bench/copy_peers.py comparisons .libs/libcowshm.so
