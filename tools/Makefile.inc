# SPDX-License-Identifier: LGPL-2.1-or-later
bin_PROGRAMS += cowshm
cowshm_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include $(JANSSON_CFLAGS) $(SMARTCOLS_CFLAGS)
cowshm_LDADD = libcowshm.la $(JANSSON_LIBS) $(SMARTCOLS_LIBS) -lm
cowshm_SOURCES = \
	tools/changes.c \
	tools/changes.h \
	tools/demo.c \
	tools/demo.h \
	tools/demo_worker.c \
	tools/diff.c \
	tools/get.c \
	tools/ls.c \
	tools/main.c \
	tools/parse.c \
	tools/progress.c \
	tools/put.c \
	tools/regions.c \
	tools/rm.c \
	tools/run.c \
	tools/text.c \
	tools/tool.h
dist_doc_DATA += docs/tool.md
