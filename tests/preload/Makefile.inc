# SPDX-License-Identifier: LGPL-2.1-or-later
check_PROGRAMS += tests/preload/cede tests/preload/preload
TESTS += tests/preload/cede tests/preload/preload

tests_preload_cede_SOURCES = tests/preload/cede.c
tests_preload_cede_CPPFLAGS = $(test_cppflags)
tests_preload_cede_LDADD = $(test_libs)

# Linking the preload ahead of libc puts it where LD_PRELOAD does. It needs the shared libcowshm,
# so the helpers are compiled again here, without those that need libcowshm-test.la.
preloaded_support = lib/os/limits.c lib/os/wait.c tests/support/support.c
tests_preload_preload_SOURCES = \
	$(preloaded_support) \
	tests/preload/descriptor.c \
	tests/preload/family.c \
	tests/preload/fixture.c tests/preload/fixture.h \
	tests/preload/fork.c \
	tests/preload/pages.c \
	tests/preload/policy.c
tests_preload_preload_CPPFLAGS = $(AM_CPPFLAGS) $(CRITERION_CFLAGS)
tests_preload_preload_CFLAGS = $(AM_CFLAGS) -fno-builtin
tests_preload_preload_LDADD =
if SANITIZED
tests_preload_preload_CPPFLAGS += -DSANITIZED
else
tests_preload_preload_LDADD += libcowshm-preload.la
endif
tests_preload_preload_LDADD += libcowshm.la $(CRITERION_LIBS)

EXTRA_DIST += \
	tests/preload/guest.cc \
	tests/preload/loaders.py \
	tests/preload/programs.py \
	tests/preload/test_preload.py \
	tests/preload/train.py

EXTRA_PROGRAMS += tests/bench/preload
tests_bench_preload_SOURCES = tests/bench/preload.c
tests_bench_preload_CFLAGS = $(AM_CFLAGS) -fno-builtin
tests_bench_preload_LDADD = libcowshm.la
EXTRA_DIST += tests/bench/merge.py tests/bench/preload.py
benchmarks += bench-preload bench-merge
bench-merge: all tests/bench/preload
	builddir='$(abs_builddir)' $(PYTHON) $(srcdir)/tests/bench/merge.py
bench-preload: all tests/bench/preload
	builddir='$(abs_builddir)' $(PYTHON) $(srcdir)/tests/bench/preload.py
