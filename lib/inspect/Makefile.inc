# SPDX-License-Identifier: LGPL-2.1-or-later
pkginclude_HEADERS += include/cowshm/inspect.h
core_sources += \
	lib/inspect/extract.c \
	lib/inspect/inspect.h \
	lib/inspect/peek.c \
	lib/inspect/platform.c \
	lib/inspect/query.c \
	lib/inspect/survey.c
