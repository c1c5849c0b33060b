# SPDX-License-Identifier: LGPL-2.1-or-later
pkginclude_HEADERS += include/cowshm/bundle.h include/cowshm/checkpoint.h include/cowshm/file.h \
	include/cowshm/ragged.h include/cowshm/tensor.h
