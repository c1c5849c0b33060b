# SPDX-License-Identifier: LGPL-2.1-or-later
check_PROGRAMS += tests/core/core tests/core/threads
TESTS += tests/core/core tests/core/threads
thread_tests += tests/core/threads

tests_core_core_SOURCES = \
	tests/core/alloc.c \
	tests/core/clone.c \
	tests/core/fork.c \
	tests/core/model.c \
	tests/core/name.c \
	tests/core/private.c \
	tests/core/region.c \
	tests/core/snapshot.c \
	tests/core/ticket.c
tests_core_core_CPPFLAGS = $(test_cppflags)
tests_core_core_LDADD = $(test_libs)

tests_core_threads_SOURCES = tests/core/threads.c
tests_core_threads_CPPFLAGS = $(test_cppflags)
tests_core_threads_LDADD = tests/libsupport.la

EXTRA_PROGRAMS += tests/bench/buffers tests/bench/snapshots
tests_bench_buffers_SOURCES = tests/bench/buffers.c tests/bench/buffers_boost.cpp \
	tests/bench/memory.h
tests_bench_buffers_LDADD = libcowshm.la
tests_bench_snapshots_SOURCES = tests/bench/snapshots.c
tests_bench_snapshots_LDADD = libcowshm.la

benchmarks += bench-buffers bench-snapshots
bench-buffers: tests/bench/buffers
	tests/bench/buffers
bench-snapshots: tests/bench/snapshots
	tests/bench/snapshots
