# SPDX-License-Identifier: LGPL-2.1-or-later
AC_PREREQ([2.69])
AC_INIT([cowshm], [0.1.0])
AC_CONFIG_SRCDIR([include/cowshm.h])
AC_CONFIG_AUX_DIR([m4/aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([pic-only])
PKG_INSTALLDIR

PKG_CHECK_MODULES([URCU], [liburcu-bp >= 0.12])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.11])
PKG_CHECK_MODULES([SMARTCOLS], [smartcols])
PKG_CHECK_MODULES([CRITERION], [criterion], [],
	[AC_MSG_WARN([Criterion is missing: make check needs it])])

COW_WARNINGS([-Wall -Wextra -Wshadow -Wformat=2 -Wundef -Wvla -Wstrict-prototypes
	-Wmissing-prototypes -Wwrite-strings -Wno-missing-field-initializers])

AC_ARG_ENABLE([werror],
	[AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WARN_CFLAGS="$WARN_CFLAGS -Werror"])

AC_ARG_WITH([sanitizer],
	[AS_HELP_STRING([--with-sanitizer=LIST], [build with -fsanitize=LIST])])
AS_IF([test -n "$with_sanitizer" && test "$with_sanitizer" != no],
	[SANITIZE="-fsanitize=$with_sanitizer -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([SANITIZE])
AM_CONDITIONAL([SANITIZED], [test -n "$SANITIZE"])

# A peer of the queue benchmark. It has no pkg-config file, and its version is in its path.
for dir in /usr/include/iceoryx/v*; do
	test -d "$dir" && ICEORYX_CFLAGS="-isystem $dir"
done
AC_SUBST([ICEORYX_CFLAGS])

AC_CONFIG_FILES([Makefile cowshm.pc:lib/cowshm.pc.in])
AC_OUTPUT
