# SPDX-License-Identifier: LGPL-2.1-or-later
core_sources += \
	lib/region/access.c \
	lib/region/alive.c \
	lib/region/alloc.c \
	lib/region/backlog.c lib/region/backlog.h \
	lib/region/bucket.c \
	lib/region/budget.c \
	lib/region/check.c \
	lib/region/event.c \
	lib/region/folder.c lib/region/folder.h \
	lib/region/format.h \
	lib/region/heap.c \
	lib/region/hold.c \
	lib/region/reader.c lib/region/reader.h \
	lib/region/internal.h \
	lib/region/layout.c \
	lib/region/lock.c \
	lib/region/lockfree.c \
	lib/region/member.c \
	lib/region/migrate.c \
	lib/region/name.c \
	lib/region/offer.c \
	lib/region/open.c \
	lib/region/pin.c \
	lib/region/probe.c \
	lib/region/reclaim.c \
	lib/region/region.h \
	lib/region/rendezvous.c \
	lib/region/repair.c \
	lib/region/section.c \
	lib/region/route.c \
	lib/region/slab.c \
	lib/region/spare.c \
	lib/region/stat.c \
	lib/region/table.c \
	lib/region/ticket.c \
	lib/region/twin.c
