# SPDX-License-Identifier: LGPL-2.1-or-later
pkginclude_HEADERS += include/cowshm/copy.h include/cowshm/dtype.h

noinst_LTLIBRARIES += libcopy.la
core_libs += libcopy.la
libcopy_la_SOURCES = \
	lib/copy/copy.h \
	lib/copy/dtype.c \
	lib/copy/layout.c lib/copy/layout.h \
	lib/copy/pair.h \
	lib/copy/plain.c \
	lib/copy/report.c \
	lib/copy/scalar.h
