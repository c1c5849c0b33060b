# SPDX-License-Identifier: LGPL-2.1-or-later
pkginclude_HEADERS += include/cowshm/inspect.h
core_sources += \
	lib/buffer/address.c \
	lib/buffer/alloc.c \
	lib/buffer/attach.c \
	lib/buffer/buffer.h \
	lib/buffer/cede.c \
	lib/buffer/cell.c \
	lib/buffer/compact.c \
	lib/buffer/fork.c \
	lib/buffer/gate.c \
	lib/buffer/handle.c \
	lib/buffer/inspect.c \
	lib/buffer/lineage.c \
	lib/buffer/local.c \
	lib/buffer/mapping.c \
	lib/buffer/mapping.h \
	lib/buffer/note.c \
	lib/buffer/note.h \
	lib/buffer/parcel.c \
	lib/buffer/peek.c \
	lib/buffer/platform.c \
	lib/buffer/share.c \
	lib/buffer/snapshot.c \
	lib/buffer/survey.c lib/buffer/survey.h \
	lib/buffer/version.c
