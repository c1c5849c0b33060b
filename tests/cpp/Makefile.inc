# SPDX-License-Identifier: LGPL-2.1-or-later
include_HEADERS += include/cowshm.hpp
pkginclude_HEADERS += include/cowshm/base.hpp include/cowshm/buffer.hpp include/cowshm/dlpack.hpp \
	include/cowshm/pending.hpp include/cowshm/region.hpp include/cowshm/share.hpp \
	include/cowshm/span.hpp include/cowshm/stream.hpp include/cowshm/tensor.hpp \
	include/cowshm/watch.hpp
dist_doc_DATA += docs/cpp.md

check_PROGRAMS += tests/cpp/cpp
TESTS += tests/cpp/cpp
tests_cpp_cpp_SOURCES = tests/cpp/cpp.cpp
tests_cpp_cpp_CPPFLAGS = $(test_cppflags)
tests_cpp_cpp_LDADD = $(test_libs)
EXTRA_DIST += tests/cpp/exchange.cpp tests/cpp/test_cpp.py

# tests/python/test_py_frames.py runs these.
dist_doc_DATA += docs/examples/frames/camera.cpp docs/examples/frames/recorder.c \
	docs/examples/frames/viewer.py
check_PROGRAMS += docs/examples/frames/camera docs/examples/frames/recorder
docs_examples_frames_camera_SOURCES = docs/examples/frames/camera.cpp
docs_examples_frames_camera_LDADD = libcowshm.la
docs_examples_frames_recorder_LDADD = libcowshm.la
