# SPDX-License-Identifier: LGPL-2.1-or-later
pkginclude_HEADERS += include/cowshm/inspect.h
core_sources += \
	lib/buffer/address.c \
	lib/buffer/alloc.c \
	lib/buffer/attach.c \
	lib/buffer/buffer.h \
	lib/buffer/cede.c \
	lib/buffer/slot.c \
	lib/buffer/compact.c \
	lib/buffer/fork.c \
	lib/buffer/forklock.c \
	lib/buffer/handle.c \
	lib/buffer/inspect.c \
	lib/buffer/history.c \
	lib/buffer/proxy.c \
	lib/buffer/mapping.c \
	lib/buffer/mapping.h \
	lib/buffer/description.c \
	lib/buffer/description.h \
	lib/buffer/pack.c \
	lib/buffer/peek.c \
	lib/buffer/platform.c \
	lib/buffer/share.c \
	lib/buffer/snapshot.c \
	lib/buffer/survey.c lib/buffer/survey.h \
	lib/buffer/version.c
