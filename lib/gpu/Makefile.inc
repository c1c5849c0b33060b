# SPDX-License-Identifier: LGPL-2.1-or-later
pkginclude_HEADERS += include/cowshm/gpu.h include/cowshm/pin.h
dist_doc_DATA += docs/gpu.md
# For any folder to add to: what `make gpu-bundle` copies, and the programs among it that
# `make check-gpu` and the bundle run. Paths are those of the build, or else of the source.
gpu_bundle_files =
gpu_bundle_checks =

EXTRA_DIST += lib/gpu/kernels.cu
core_sources += \
	lib/gpu/capture.c \
	lib/gpu/elements.c lib/gpu/elements.h \
	lib/gpu/pin.c \
	lib/gpu/plan.c lib/gpu/plan.h \
	lib/gpu/ranges.c lib/gpu/ranges.h

if CUDA
AM_CPPFLAGS += $(CUDA_CPPFLAGS)
core_sources += \
	lib/gpu/dma.c \
	lib/gpu/calls.c \
	lib/gpu/driver.c lib/gpu/driver.h \
	lib/gpu/job.h \
	lib/gpu/kernels.h \
	lib/gpu/launch.c \
	lib/gpu/source.c \
	lib/gpu/staging.c \
	lib/gpu/transfer.c
CLEANFILES += lib/gpu/kernels.fatbin

# driver.c embeds it.
lib/gpu/driver.lo lib/gpu/libcowshm_test_la-driver.lo: lib/gpu/kernels.fatbin

# Without fused multiply-adds the device rounds exactly as the host does.
lib/gpu/kernels.fatbin: lib/gpu/kernels.cu lib/gpu/kernels.h lib/copy/pair.h lib/copy/scalar.h \
		include/cowshm/copy.h include/cowshm/dtype.h
	$(AM_V_GEN)$(MKDIR_P) lib/gpu && $(NVCC) -fatbin --fmad=false -Xfatbin -compress-all \
		$(NVCCFLAGS) -I$(srcdir)/include -I$(srcdir)/lib -o $@ $(srcdir)/lib/gpu/kernels.cu
else
core_sources += lib/gpu/absent.c
endif
