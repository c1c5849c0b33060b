# SPDX-License-Identifier: LGPL-2.1-or-later
core_sources += \
	lib/buffer/alias.c lib/buffer/alias.h \
	lib/buffer/alloc.c \
	lib/buffer/attach.c \
	lib/buffer/buffer.h \
	lib/buffer/forklock.c \
	lib/buffer/format.h \
	lib/buffer/handle.c \
	lib/buffer/pages.c \
	lib/buffer/proxy.c \
	lib/buffer/serve.c \
	lib/buffer/slot.c \
	lib/buffer/version.c
