# SPDX-License-Identifier: LGPL-2.1-or-later
check_PROGRAMS += tests/tensor/tensor
TESTS += tests/tensor/tensor
tests_tensor_tensor_SOURCES = \
	tests/tensor/checkpoint.c \
	tests/tensor/copy.c \
	tests/tensor/describe.c \
	tests/tensor/file.c \
	tests/tensor/fixture.c tests/tensor/fixture.h \
	tests/tensor/ragged.c \
	tests/tensor/shards.c \
	tests/tensor/view.c
tests_tensor_tensor_CPPFLAGS = $(test_cppflags)
tests_tensor_tensor_LDADD = $(test_libs)

EXTRA_PROGRAMS += tests/bench/ragged
tests_bench_ragged_SOURCES = tests/bench/ragged.c
tests_bench_ragged_LDADD = libcowshm.la
benchmarks += bench-ragged
bench-ragged: tests/bench/ragged
	tests/bench/ragged
