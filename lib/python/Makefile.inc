# SPDX-License-Identifier: LGPL-2.1-or-later
# The package is put together in python/ of the build folder, for PYTHONPATH and for the wheel.
python_modules = \
	lib/python/_cowshm_run.py \
	lib/python/_cowshm_tool.py \
	lib/python/cowshm.pth \
	lib/python/cowshm/__init__.py \
	lib/python/cowshm/__main__.py \
	lib/python/cowshm/_arrays.py \
	lib/python/cowshm/_async.py \
	lib/python/cowshm/_checkpoint.py \
	lib/python/cowshm/_clone.py \
	lib/python/cowshm/_copy.py \
	lib/python/cowshm/_core.pyi \
	lib/python/cowshm/_gpu.py \
	lib/python/cowshm/_imports.py \
	lib/python/cowshm/_joblib.py \
	lib/python/cowshm/_list.py \
	lib/python/cowshm/_load.py \
	lib/python/cowshm/_merge.py \
	lib/python/cowshm/_multiprocessing.py \
	lib/python/cowshm/_overlap.py \
	lib/python/cowshm/_pack.py \
	lib/python/cowshm/_pickling.py \
	lib/python/cowshm/_region.py \
	lib/python/cowshm/_sync.py \
	lib/python/cowshm/_topic.py \
	lib/python/cowshm/_unread.py \
	lib/python/cowshm/_values.py \
	lib/python/cowshm/dask.py \
	lib/python/cowshm/py.typed \
	lib/python/cowshm/torch/__init__.py \
	lib/python/cowshm/torch/_adopt.py \
	lib/python/cowshm/torch/_broadcast.py \
	lib/python/cowshm/torch/_device.py \
	lib/python/cowshm/torch/_loader.py \
	lib/python/cowshm/torch/_meta.py \
	lib/python/cowshm/torch/_modules.py
EXTRA_DIST += pyproject.toml lib/python/hatch_build.py $(python_modules)
dist_doc_DATA += docs/engines.md docs/python.md

if HAVE_PYTHON
EXTRA_PROGRAMS += python/cowshm/_core.abi3.so
python_cowshm__core_abi3_so_SOURCES = \
	lib/python/array.c \
	lib/python/buffer.c \
	lib/python/contents.c \
	lib/python/copy.c \
	lib/python/gpu.c \
	lib/python/merge.c \
	lib/python/message.c \
	lib/python/module.c lib/python/module.h \
	lib/python/pending.c \
	lib/python/pipe.c \
	lib/python/queue.c \
	lib/python/ranges.c lib/python/ranges.h \
	lib/python/region.c \
	lib/python/topic.c \
	lib/python/wait.c \
	lib/python/watch.c
python_cowshm__core_abi3_so_CPPFLAGS = -I$(srcdir)/include $(PYTHON_CPPFLAGS)
python_cowshm__core_abi3_so_CFLAGS = $(AM_CFLAGS) -fPIC
python_cowshm__core_abi3_so_LDADD = -L.libs -lcowshm -lm
python_cowshm__core_abi3_so_DEPENDENCIES = libcowshm.la
# A libcowshm that is loaded already, as under the preload, is used; else the copy beside this.
# DT_RPATH, unlike DT_RUNPATH, also finds what that copy needs.
python_cowshm__core_abi3_so_LINK = $(CCLD) -shared $(CFLAGS) $(LDFLAGS) \
	-Wl,--disable-new-dtags,-rpath,'$$ORIGIN' -o $@

python-package: python/cowshm/_core.abi3.so cowshm$(EXEEXT) $(lib_LTLIBRARIES)
	@ln -sf ../../.libs/libcowshm.so.0 ../../cowshm python/cowshm/
	@for file in $(python_modules); do to=$${file#lib/}; \
		$(MKDIR_P) $${to%/*} && ln -sf '$(abs_srcdir)'/$$file $$to || exit; done

all-local: python-package
endif

clean-python:
	rm -rf python
clean-local: clean-python

.PHONY: python-package clean-python
