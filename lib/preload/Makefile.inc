# SPDX-License-Identifier: LGPL-2.1-or-later
# After libcowshm.la in the list, because installing it links it against the installed one.
lib_LTLIBRARIES += libcowshm-preload.la
libcowshm_preload_la_SOURCES = \
	lib/preload/block.c \
	lib/preload/descriptor.c \
	lib/preload/malloc.c \
	lib/preload/next.c \
	lib/preload/pages.c \
	lib/preload/preload.h \
	lib/preload/section.c \
	lib/preload/setup.c \
	lib/preload/table.c \
	lib/preload/tally.h
# The compiler must not take malloc() for the standard one while it compiles it.
libcowshm_preload_la_CFLAGS = $(AM_CFLAGS) -fno-builtin-malloc -fno-builtin-calloc \
	-fno-builtin-realloc -fno-builtin-free
libcowshm_preload_la_LIBADD = libcowshm.la
# now: binding a symbol lazily would enter the dynamic linker from inside malloc().
libcowshm_preload_la_LDFLAGS = $(AM_LDFLAGS) -avoid-version -shared -Wl,-z,now -Wl,-z,nodelete
dist_doc_DATA += docs/preload.md
dist_man8_MANS = docs/man/libcowshm-preload.8
