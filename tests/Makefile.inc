# SPDX-License-Identifier: LGPL-2.1-or-later
# Test programs link libcowshm-test.la; benchmarks link libcowshm.la, as users do.
AM_TESTS_ENVIRONMENT = export srcdir='$(abs_srcdir)' builddir='$(abs_builddir)';
# With two frames, the suppression hides only what Criterion itself allocates. The leak checker can
# crash on its guess at the thread-local storage of a library that was loaded late.
AM_TESTS_ENVIRONMENT += export ASAN_OPTIONS=malloc_context_size=2:intercept_tls_get_addr=0 \
	LSAN_OPTIONS="suppressions='$(abs_srcdir)/tests/support/leaks.supp'";
check_LTLIBRARIES += tests/libsupport.la
tests_libsupport_la_SOURCES = tests/support/support.c tests/support/support.h
tests_libsupport_la_CPPFLAGS = $(test_cppflags)
tests_libsupport_la_LIBADD = libcowshm-test.la
test_cppflags = $(AM_CPPFLAGS) $(CRITERION_CFLAGS) -DCOWSHM_TESTING
test_libs = tests/libsupport.la $(CRITERION_LIBS)
EXTRA_DIST += tests/support/leaks.supp tests/bench/bench.h tests/bench/plot.py tests/tree/test_tree.py

include tests/core/Makefile.inc
include tests/crash/Makefile.inc
include tests/gpu/Makefile.inc
include tests/reliability/Makefile.inc
include tests/surroundings/Makefile.inc
include tests/tensor/Makefile.inc
include tests/tool/Makefile.inc
include tests/copy/Makefile.inc
include tests/compat/Makefile.inc
include tests/fuzz/Makefile.inc
include tests/model/Makefile.inc
include tests/sync/Makefile.inc
include tests/cpp/Makefile.inc
include tests/python/Makefile.inc
include tests/platforms/Makefile.inc
include tests/preload/Makefile.inc
include tests/merge/Makefile.inc
