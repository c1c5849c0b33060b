# SPDX-License-Identifier: LGPL-2.1-or-later
core_sources += \
	lib/os/anchor.c lib/os/anchor.h \
	lib/os/bitmap.h \
	lib/os/devices.c lib/os/devices.h \
	lib/os/error.c lib/os/error.h \
	lib/os/file.c lib/os/file.h \
	lib/os/limits.c lib/os/limits.h \
	lib/os/memory.c lib/os/memory.h \
	lib/os/pagemap.c lib/os/pagemap.h \
	lib/os/pin.c lib/os/pin.h \
	lib/os/socket.c lib/os/socket.h \
	lib/os/testing.c lib/os/testing.h \
	lib/os/thread.c lib/os/thread.h \
	lib/os/timeout.c lib/os/timeout.h \
	lib/os/util.h \
	lib/os/wait.c lib/os/wait.h
