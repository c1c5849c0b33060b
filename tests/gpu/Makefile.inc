# SPDX-License-Identifier: LGPL-2.1-or-later
check_PROGRAMS += tests/gpu/host
TESTS += tests/gpu/host
tests_gpu_host_SOURCES = tests/gpu/host.c
tests_gpu_host_LDADD = $(test_libs)
EXTRA_DIST += tests/bench/gpu_peer.py tests/gpu/bundle tests/gpu/run
benchmarks += bench-gpu
.PHONY: check-gpu gpu-bundle clean-gpu-bundle

clean-gpu-bundle:
	rm -rf cowshm-gpu
clean-local: clean-gpu-bundle

if !CUDA
tests_gpu_host_CPPFLAGS = $(test_cppflags) -DHAVE_CUDA=0

bench-gpu:
	@echo 'GPU: not measured: this build has no CUDA'

check-gpu gpu-bundle:
	@echo '$@ needs a build with CUDA: configure --with-cuda' >&2; false
else
tests_gpu_host_CPPFLAGS = $(test_cppflags) -DHAVE_CUDA=1

# The stand-in driver.
check_LTLIBRARIES += tests/gpu/libcuda.la
tests_gpu_libcuda_la_SOURCES = tests/gpu/standin/capture.c tests/gpu/standin/context.c \
	tests/gpu/standin/internal.h tests/gpu/standin/launch.c tests/gpu/standin/memory.c \
	tests/gpu/standin/remnant.c tests/gpu/standin/standin.h tests/gpu/standin/stream.c
tests_gpu_libcuda_la_CFLAGS = $(AM_CFLAGS) -fno-strict-aliasing -ffp-contract=off
tests_gpu_libcuda_la_LDFLAGS = $(AM_LDFLAGS) -shared -rpath /nowhere -version-info 1:0:0
tests_gpu_libcuda_la_LIBADD = -lm

# As a test, the benchmark rehearses against the stand-in.
gpu_tests = tests/gpu/device tests/gpu/threads tests/bench/gpu
check_PROGRAMS += $(gpu_tests)
TESTS += $(gpu_tests)
thread_tests += tests/gpu/threads
tests_gpu_device_SOURCES = tests/gpu/aliases.c tests/gpu/capture.c tests/gpu/deaths.c \
	tests/gpu/direct.c tests/gpu/direct.h tests/gpu/errors.c tests/gpu/layouts.c \
	tests/gpu/lifetime.c tests/gpu/pool.c tests/gpu/rig.c tests/gpu/rig.h tests/gpu/waits.c
tests_gpu_device_CPPFLAGS = $(test_cppflags)
tests_gpu_device_LDADD = $(test_libs)
tests_gpu_threads_SOURCES = tests/gpu/direct.c tests/gpu/threads.c
tests_gpu_threads_CPPFLAGS = $(test_cppflags)
tests_gpu_threads_LDADD = tests/libsupport.la
tests_bench_gpu_SOURCES = tests/bench/gpu.c tests/gpu/direct.c
tests_bench_gpu_LDADD = libcowshm.la
EXTRA_tests_gpu_device_DEPENDENCIES = tests/gpu/libcuda.la
EXTRA_tests_gpu_threads_DEPENDENCIES = tests/gpu/libcuda.la
EXTRA_tests_bench_gpu_DEPENDENCIES = tests/gpu/libcuda.la

gpu_bundle_files += tests/bench/gpu_peer.py
gpu_bundle_checks += $(gpu_tests)
gpu_environment = srcdir='$(abs_srcdir)' builddir='$(abs_builddir)' checks='$(gpu_bundle_checks)'

bench-gpu: tests/bench/gpu
	$(gpu_environment) PYTHON='$(PYTHON)' COWSHM_TEST_DRIVER=real tests/bench/gpu

check-gpu: all $(gpu_bundle_checks)
	$(gpu_environment) PYTHON='$(PYTHON)' $(srcdir)/tests/gpu/run

gpu-bundle: all $(gpu_bundle_checks)
	$(gpu_environment) $(srcdir)/tests/gpu/bundle cowshm-gpu $(gpu_bundle_checks) \
		$(gpu_bundle_files) tests/gpu/.libs/libcuda.so.1
endif
