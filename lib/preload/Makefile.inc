# SPDX-License-Identifier: LGPL-2.1-or-later
# After libcowshm.la in the list, because installing them links them against the installed one.
lib_LTLIBRARIES += libcowshm-preload.la libcowshm-merge.la
noinst_LTLIBRARIES += lib/preload/libcommon.la

lib_preload_libcommon_la_SOURCES = \
	lib/os/devices.c \
	lib/preload/block.c \
	lib/preload/descriptor.c \
	lib/preload/malloc.c \
	lib/preload/merge.c \
	lib/preload/new.c \
	lib/preload/next.c \
	lib/preload/outcome.c \
	lib/preload/pages.c \
	lib/preload/preload.h \
	lib/preload/section.c \
	lib/preload/setup.c \
	lib/preload/site.c \
	lib/preload/table.c \
	lib/preload/tally.h \
	lib/preload/visit.c \
	lib/preload/warm.c
# The compiler must not take malloc() for the standard one while it compiles it. And operator new
# lets exceptions through.
lib_preload_libcommon_la_CFLAGS = $(AM_CFLAGS) -fno-builtin-malloc -fno-builtin-calloc \
	-fno-builtin-realloc -fno-builtin-free -funwind-tables
# now: binding a symbol lazily would enter the dynamic linker from inside malloc().
preload_ldflags = $(AM_LDFLAGS) -avoid-version -shared -Wl,-z,now -Wl,-z,nodelete

libcowshm_preload_la_SOURCES =
libcowshm_preload_la_LIBADD = lib/preload/libcommon.la libcowshm.la
libcowshm_preload_la_LDFLAGS = $(preload_ldflags)

# A library of its own, so that without --merge nothing stands in front of memcpy().
libcowshm_merge_la_SOURCES = \
	lib/preload/copies.c \
	lib/preload/load.c lib/preload/load.h \
	lib/preload/reads.c
libcowshm_merge_la_CFLAGS = $(AM_CFLAGS) -fno-builtin
libcowshm_merge_la_LIBADD = lib/preload/libcommon.la libcowshm.la
libcowshm_merge_la_LDFLAGS = $(preload_ldflags)

dist_doc_DATA += docs/merge.md docs/preload.md docs/examples/app.py
dist_man8_MANS = docs/man/libcowshm-preload.8
