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
	tests/core/region.c \
	tests/core/snapshot.c \
	tests/core/ticket.c
tests_core_core_CPPFLAGS = $(test_cppflags)
tests_core_core_LDADD = $(test_libs)

tests_core_threads_SOURCES = tests/core/threads.c
tests_core_threads_CPPFLAGS = $(test_cppflags)
tests_core_threads_LDADD = tests/libsupport.la
