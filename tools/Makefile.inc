# SPDX-License-Identifier: LGPL-2.1-or-later
bin_PROGRAMS += cowshm
cowshm_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include -I$(srcdir)/tools/cowshm $(JANSSON_CFLAGS) \
	$(SMARTCOLS_CFLAGS) $(NCURSES_CFLAGS)
cowshm_LDADD = libcowshm.la $(JANSSON_LIBS) $(SMARTCOLS_LIBS) $(NCURSES_LIBS) -lm
cowshm_SOURCES = \
	tools/cowshm/command.h \
	tools/cowshm/commands/check.c \
	tools/cowshm/commands/demo.c \
	tools/cowshm/commands/demo.h \
	tools/cowshm/commands/demo_worker.c \
	tools/cowshm/commands/diff.c \
	tools/cowshm/commands/doctor.c \
	tools/cowshm/commands/gc.c \
	tools/cowshm/commands/get.c \
	tools/cowshm/commands/ls.c \
	tools/cowshm/commands/map.c \
	tools/cowshm/commands/put.c \
	tools/cowshm/commands/rm.c \
	tools/cowshm/commands/run.c \
	tools/cowshm/commands/show.c \
	tools/cowshm/commands/stat.c \
	tools/cowshm/commands/top.c \
	tools/cowshm/commands/watch.c \
	tools/cowshm/main.c \
	tools/cowshm/output/line.h \
	tools/cowshm/output/order.c \
	tools/cowshm/output/order.h \
	tools/cowshm/output/output.h \
	tools/cowshm/output/picture.c \
	tools/cowshm/output/picture.h \
	tools/cowshm/output/progress.c \
	tools/cowshm/output/rows.c \
	tools/cowshm/output/text.c \
	tools/cowshm/parse.c \
	tools/cowshm/regions/calls.c \
	tools/cowshm/regions/calls.h \
	tools/cowshm/regions/changes.c \
	tools/cowshm/regions/changes.h \
	tools/cowshm/regions/inspection.c \
	tools/cowshm/regions/inspection.h \
	tools/cowshm/regions/pages.c \
	tools/cowshm/regions/pages.h \
	tools/cowshm/regions/process.c \
	tools/cowshm/regions/ranges.c \
	tools/cowshm/regions/ranges.h \
	tools/cowshm/regions/script.c \
	tools/cowshm/regions/sharing.c \
	tools/cowshm/regions/sharing.h \
	tools/cowshm/regions/values.c \
	tools/cowshm/regions/values.h \
	tools/cowshm/reports/listing.c \
	tools/cowshm/reports/listing.h \
	tools/cowshm/reports/merging.c \
	tools/cowshm/reports/prometheus.c \
	tools/cowshm/reports/report.c \
	tools/cowshm/reports/report.h \
	tools/cowshm/reports/tables.c \
	tools/cowshm/reports/topics.c
EXTRA_DIST += tools/README
dist_doc_DATA += docs/tool.md

# bash-completion loads it when it is first needed, by the name of the command.
completiondir = $(datadir)/bash-completion/completions
dist_completion_DATA = tools/cowshm.bash
