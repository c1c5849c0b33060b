# SPDX-License-Identifier: LGPL-2.1-or-later
bin_PROGRAMS += cowshm
cowshm_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include $(JANSSON_CFLAGS) $(SMARTCOLS_CFLAGS) \
	$(NCURSES_CFLAGS)
cowshm_LDADD = libcowshm.la $(JANSSON_LIBS) $(SMARTCOLS_LIBS) $(NCURSES_LIBS) -lm
cowshm_SOURCES = \
	tools/changes.c \
	tools/changes.h \
	tools/check.c \
	tools/demo.c \
	tools/demo.h \
	tools/demo_worker.c \
	tools/diff.c \
	tools/doctor.c \
	tools/gc.c \
	tools/get.c \
	tools/line.h \
	tools/listing.c \
	tools/look.c \
	tools/look.h \
	tools/ls.c \
	tools/main.c \
	tools/map.c \
	tools/order.c \
	tools/order.h \
	tools/pages.c \
	tools/pages.h \
	tools/parse.c \
	tools/picture.c \
	tools/picture.h \
	tools/process.c \
	tools/progress.c \
	tools/prometheus.c \
	tools/put.c \
	tools/ranges.c \
	tools/ranges.h \
	tools/regions.c \
	tools/report.c \
	tools/report.h \
	tools/rm.c \
	tools/rows.c \
	tools/run.c \
	tools/sharing.c \
	tools/sharing.h \
	tools/show.c \
	tools/stat.c \
	tools/text.c \
	tools/tool.h \
	tools/top.c \
	tools/values.c \
	tools/values.h
dist_doc_DATA += docs/tool.md

# bash-completion loads it when it is first needed, by the name of the command.
completiondir = $(datadir)/bash-completion/completions
dist_completion_DATA = tools/cowshm.bash
