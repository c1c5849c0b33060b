# SPDX-License-Identifier: LGPL-2.1-or-later
EXTRA_DIST += \
	tests/python/conftest.py \
	tests/python/dask_hosts.py \
	tests/python/gpu-check \
	tests/python/processes.py \
	tests/python/test_py_arrays.py \
	tests/python/test_py_async.py \
	tests/python/test_py_checkpoints.py \
	tests/python/test_py_clone.py \
	tests/python/test_py_copy.py \
	tests/python/test_py_cuda.py \
	tests/python/test_py_dask.py \
	tests/python/test_py_frames.py \
	tests/python/test_py_gpu.py \
	tests/python/test_py_imports.py \
	tests/python/test_py_joblib.py \
	tests/python/test_py_load.py \
	tests/python/test_py_modules.py \
	tests/python/test_py_multiprocessing.py \
	tests/python/test_py_packaging.py \
	tests/python/test_py_scenarios.py \
	tests/python/test_py_stored.py \
	tests/python/test_py_stopped.py \
	tests/python/test_py_sync.py \
	tests/python/test_py_topics.py \
	tests/python/test_py_torch.py \
	tests/python/test_py_unread.py \
	tests/python/test_py_users.py \
	tests/python/test_py_values.py \
	tests/python/test_py_views.py

if HAVE_PYTHON
gpu_bundle_files += python tests/python/test_py_cuda.py
gpu_bundle_checks += tests/python/gpu-check
endif

EXTRA_DIST += tests/bench/python_package.py
benchmarks += bench-python
bench-python: all
	PYTHONPATH='$(abs_builddir)/python' $(PYTHON) $(srcdir)/tests/bench/python_package.py $(ONLY)

EXTRA_DIST += tests/bench/python_engines.py
benchmarks += bench-engines
bench-engines: all
	PYTHONPATH='$(abs_builddir)/python' $(PYTHON) $(srcdir)/tests/bench/python_engines.py $(ONLY)

EXTRA_DIST += tests/bench/python_ray.py
benchmarks += bench-ray
bench-ray: all
	PYTHONPATH='$(abs_builddir)/python' $(PYTHON) $(srcdir)/tests/bench/python_ray.py
