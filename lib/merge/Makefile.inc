# SPDX-License-Identifier: LGPL-2.1-or-later
pkginclude_HEADERS += include/cowshm/allocator.h include/cowshm/merge.h
core_sources += \
	lib/merge/buffer.c \
	lib/merge/figures.c \
	lib/merge/match.c \
	lib/merge/merge.h \
	lib/merge/write.c
