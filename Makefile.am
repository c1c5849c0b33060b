# SPDX-License-Identifier: LGPL-2.1-or-later
# One makefile for the whole tree. Each folder adds to these lists in its Makefile.inc.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include -I$(srcdir)/lib -I$(srcdir)/tests \
	$(URCU_CFLAGS) $(JANSSON_CFLAGS) $(ZLIB_CFLAGS)
# exceptions: a clean-up around a callback also runs if that throws.
AM_CFLAGS = -std=gnu11 -pthread -fexceptions -fvisibility=hidden $(WARN_CFLAGS) $(SANITIZE)
AM_CXXFLAGS = -std=c++17 -pthread $(WARN_CXXFLAGS) $(SANITIZE)
AM_LDFLAGS = -pthread $(SANITIZE)

include_HEADERS = include/cowshm.h
pkginclude_HEADERS = include/cowshm/base.h include/cowshm/buffer.h include/cowshm/region.h \
	include/cowshm/share.h
pkgconfig_DATA = cowshm.pc
cmakedir = $(libdir)/cmake/cowshm
cmake_DATA = cowshmConfig.cmake cowshmConfigVersion.cmake
dist_doc_DATA = README docs/comparison.md docs/design.md docs/format.md docs/guide.md \
	docs/performance.md docs/performance.svg docs/reliability.md
bin_PROGRAMS =
noinst_LTLIBRARIES =
check_LTLIBRARIES = libcowshm-test.la
check_PROGRAMS =
TESTS =
EXTRA_PROGRAMS =
EXTRA_DIST = .clang-format .clang-tidy CONTRIBUTING lib/README lib/libcowshm.map tools/bootstrap \
	tools/wheel tests/install/bare tests/install/check tests/install/train.py \
	tests/install/versions tests/install/cmake/CMakeLists.txt
CLEANFILES = $(EXTRA_PROGRAMS)

# Compiled twice: for the library, and with crash points and fault injection for the tests.
core_sources =
# Compiled once, for both.
core_libs = $(URCU_LIBS) $(JANSSON_LIBS) $(ZLIB_LIBS) -lm
# Tests of threads inside one process: `make check-threads` runs only these.
thread_tests =
# Targets that `make bench` runs, one after the other.
benchmarks =
# Runs those that have peers in Python. `tools/bootstrap bench` makes one that has them all.
PYTHON ?= python3

lib_LTLIBRARIES = libcowshm.la
libcowshm_la_SOURCES = $(core_sources)
libcowshm_la_LIBADD = $(core_libs)
# nodelete: liburcu keeps a destructor for every thread that has used the library.
libcowshm_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0 -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/lib/libcowshm.map
EXTRA_libcowshm_la_DEPENDENCIES = lib/libcowshm.map

libcowshm_test_la_SOURCES = $(core_sources)
libcowshm_test_la_CPPFLAGS = $(AM_CPPFLAGS) -DCOWSHM_TESTING
libcowshm_test_la_LIBADD = $(core_libs)

include lib/os/Makefile.inc
include lib/copy/Makefile.inc
include lib/region/Makefile.inc
include lib/buffer/Makefile.inc
include lib/mapping/Makefile.inc
include lib/share/Makefile.inc
include lib/inspect/Makefile.inc
include lib/merge/Makefile.inc
include lib/tensor/Makefile.inc
include lib/sync/Makefile.inc
include lib/gpu/Makefile.inc
include lib/python/Makefile.inc
include lib/preload/Makefile.inc
include tools/Makefile.inc
include docs/man/Makefile.inc
include tests/Makefile.inc

check-threads:
	$(MAKE) $(AM_MAKEFLAGS) check check_PROGRAMS='$(thread_tests)' TESTS='$(thread_tests)'

bench: all
	for target in $(benchmarks); do $(MAKE) $(AM_MAKEFLAGS) $$target || exit; done

.PHONY: check-threads tidy bench $(benchmarks)

installcheck-local:
	$(srcdir)/tests/install/check '$(abs_srcdir)' '$(bindir)' '$(libdir)'

# clang-tidy, on every C file. It needs the headers of CUDA, Python and iceoryx for some. The analyzer
# gets a third of its usual steps for a function, and fewer in the tests, which saves minutes.
# The C++ headers are reached through these, without the analyzer.
tidy_cxx = tests/cpp/cpp.cpp docs/examples/frames/camera.cpp
if !CUDA
tidy_skipped = ':!lib/gpu' ':!tests/gpu' ':!tests/bench/gpu*'
endif
tidy_each = xargs -0 -n 4 -P "$$(nproc)" clang-tidy --quiet -p '$(abs_builddir)'
tidy:
	printf '%s\n' -std=gnu11 -D_GNU_SOURCE -DCOWSHM_TESTING -DHAVE_CUDA=1 '-DPACKAGE_VERSION="0"' \
		-Xclang -analyzer-config -Xclang max-nodes=75000 \
		-I'$(abs_srcdir)'/include -I'$(abs_srcdir)'/lib -I'$(abs_srcdir)'/tests \
		-I'$(abs_srcdir)'/tools/cowshm $(CUDA_CPPFLAGS) \
		$(ICEORYX_CFLAGS) $(NCURSES_CFLAGS) $(SMARTCOLS_CFLAGS) $(PYTHON_CPPFLAGS) >compile_flags.txt
	cd $(srcdir) && git ls-files -z -- '*.c' ':!tests' $(tidy_skipped) | $(tidy_each)
	cd $(srcdir) && git ls-files -z -- 'tests/*.c' $(tidy_skipped) | $(tidy_each) \
		--extra-arg=-Xclang --extra-arg=-analyzer-config \
		--extra-arg=-Xclang --extra-arg=max-nodes=10000
	cd $(srcdir) && printf '%s\0' $(tidy_cxx) | xargs -0 -I{} -P "$$(nproc)" clang-tidy --quiet \
		--checks='-clang-analyzer-*' {} -- -std=c++17 -Iinclude -Itests
CLEANFILES += compile_flags.txt
