# SPDX-License-Identifier: LGPL-2.1-or-later
check_PROGRAMS += tests/merge/library tests/merge/preloaded
TESTS += tests/merge/library tests/merge/preloaded

tests_merge_library_SOURCES = tests/merge/block.h tests/merge/library.c
tests_merge_library_CPPFLAGS = $(test_cppflags)
tests_merge_library_LDADD = $(test_libs)

# Linked with libcowshm-merge.so, as tests/preload/preload is with the other.
tests_merge_preloaded_SOURCES = \
	$(preloaded_support) \
	tests/merge/calls.c \
	tests/merge/differential.c \
	tests/merge/fixture.c tests/merge/fixture.h \
	tests/merge/hazards.c \
	tests/merge/policy.c
tests_merge_preloaded_CPPFLAGS = $(tests_preload_preload_CPPFLAGS)
tests_merge_preloaded_CFLAGS = $(tests_preload_preload_CFLAGS)
tests_merge_preloaded_LDADD =
if !SANITIZED
tests_merge_preloaded_LDADD += libcowshm-merge.la
endif
tests_merge_preloaded_LDADD += libcowshm.la $(CRITERION_LIBS)

EXTRA_DIST += tests/merge/test_merge.py
