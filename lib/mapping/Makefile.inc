# SPDX-License-Identifier: LGPL-2.1-or-later
core_sources += \
	lib/mapping/access.c \
	lib/mapping/address.c \
	lib/mapping/ahead.c \
	lib/mapping/cede.c \
	lib/mapping/compact.c \
	lib/mapping/history.c \
	lib/mapping/mapping.c \
	lib/mapping/mapping.h \
	lib/mapping/merged.c \
	lib/mapping/snapshot.c
