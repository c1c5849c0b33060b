# SPDX-License-Identifier: LGPL-2.1-or-later
pkginclude_HEADERS += include/cowshm/pending.h include/cowshm/queue.h include/cowshm/topic.h \
	include/cowshm/watch.h

core_sources += \
	lib/sync/claim.c \
	lib/sync/counts.c lib/sync/counts.h \
	lib/sync/format.h \
	lib/sync/nodes.c \
	lib/sync/object.c lib/sync/object.h \
	lib/sync/publish.c \
	lib/sync/queue.c lib/sync/queue.h \
	lib/sync/ring.c \
	lib/sync/set.c \
	lib/sync/subscription.c \
	lib/sync/topic.c lib/sync/topic.h
