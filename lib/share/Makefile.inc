# SPDX-License-Identifier: LGPL-2.1-or-later
core_sources += \
	lib/share/clone.c \
	lib/share/description.c \
	lib/share/description.h \
	lib/share/fork.c \
	lib/share/name.c \
	lib/share/pack.c \
	lib/share/region.c \
	lib/share/relay.c \
	lib/share/share.h \
	lib/share/ticket.c \
	lib/share/watch.c lib/share/watch.h
