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
PKG_CHECK_MODULES([ZLIB], [zlib >= 1.2.9])
PKG_CHECK_MODULES([SMARTCOLS], [smartcols])
PKG_CHECK_MODULES([NCURSES], [ncursesw])
PKG_CHECK_MODULES([CRITERION], [criterion], [],
	[AC_MSG_WARN([Criterion is missing: make check needs it])])

COW_WARNINGS([-Wall -Wextra -Wshadow -Wformat=2 -Wundef -Wvla -Wstrict-prototypes
	-Wmissing-prototypes -Wwrite-strings -Wno-missing-field-initializers])

AC_ARG_ENABLE([werror],
	[AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AC_SUBST([WARN_CXXFLAGS], ['-Wall -Wextra -Wshadow -Wno-missing-field-initializers'])
AS_IF([test "$enable_werror" = yes],
	[WARN_CFLAGS="$WARN_CFLAGS -Werror" WARN_CXXFLAGS="$WARN_CXXFLAGS -Werror"])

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

AC_ARG_WITH([python],
	[AS_HELP_STRING([--with-python=PROGRAM],
		[build the Python package with this interpreter's headers @<:@python3, if it has any@:>@])])
AS_CASE([$with_python], ['' | yes], [cow_python=python3], [cow_python=$with_python])
cow_have_python=no
AS_IF([test "$with_python" != no && test -z "$SANITIZE"], [
	AC_MSG_CHECKING([for the headers of Python 3.11 or later])
	cow_python_include=`"$cow_python" -c 'import sys, sysconfig
if sys.version_info >= (3, 11): print(sysconfig.get_path("include"))' 2>&AS_MESSAGE_LOG_FD`
	AS_IF([test -f "$cow_python_include/Python.h"], [cow_have_python=yes])
	AC_MSG_RESULT([$cow_have_python])
	AS_IF([test -n "$with_python" && test $cow_have_python = no],
		[AC_MSG_ERROR([$cow_python is not Python 3.11 or later with its headers])])])
AC_SUBST([PYTHON_CPPFLAGS], ["-isystem '$cow_python_include'"])
AM_CONDITIONAL([HAVE_PYTHON], [test $cow_have_python = yes])

COW_CUDA

AC_CONFIG_FILES([Makefile cowshm.pc:lib/cowshm.pc.in cowshmConfig.cmake:lib/cowshmConfig.cmake.in
	cowshmConfigVersion.cmake:lib/cowshmConfigVersion.cmake.in])
AC_OUTPUT
