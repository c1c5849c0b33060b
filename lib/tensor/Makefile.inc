# SPDX-License-Identifier: LGPL-2.1-or-later
pkginclude_HEADERS += include/cowshm/bundle.h include/cowshm/checkpoint.h include/cowshm/file.h \
	include/cowshm/ragged.h include/cowshm/tensor.h
core_sources += \
	lib/tensor/array.h \
	lib/tensor/bundle.c \
	lib/tensor/checkpoint.c \
	lib/tensor/copy.c \
	lib/tensor/directory.c \
	lib/tensor/file.c \
	lib/tensor/format.h \
	lib/tensor/gguf.h \
	lib/tensor/gguf_header.c \
	lib/tensor/gguf_load.c \
	lib/tensor/input.c \
	lib/tensor/inspect.c \
	lib/tensor/io.h \
	lib/tensor/job.c \
	lib/tensor/json.c \
	lib/tensor/json.h \
	lib/tensor/layout.c \
	lib/tensor/load.c \
	lib/tensor/npy.c \
	lib/tensor/npy.h \
	lib/tensor/npy_header.c \
	lib/tensor/npz.c \
	lib/tensor/output.c \
	lib/tensor/ragged.c \
	lib/tensor/recognize.c \
	lib/tensor/safetensors.h \
	lib/tensor/safetensors_header.c \
	lib/tensor/safetensors_load.c \
	lib/tensor/safetensors_save.c \
	lib/tensor/safetensors_shards.c \
	lib/tensor/strings.c \
	lib/tensor/tensor.c \
	lib/tensor/tensor.h \
	lib/tensor/view.c \
	lib/tensor/zip.c \
	lib/tensor/zip.h
dist_doc_DATA += docs/tensors.md
