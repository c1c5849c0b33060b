# SPDX-License-Identifier: LGPL-2.1-or-later
# COW_WARNINGS(FLAGS): put those of FLAGS that the C compiler knows in WARN_CFLAGS.
AC_DEFUN([COW_WARNINGS], [
	cow_saved_cflags=$CFLAGS
	for cow_flag in m4_normalize([$1]); do
		CFLAGS="$cow_saved_cflags -Werror $cow_flag"
		AC_COMPILE_IFELSE([AC_LANG_SOURCE([extern int probe;])],
			[WARN_CFLAGS="$WARN_CFLAGS $cow_flag"])
	done
	CFLAGS=$cow_saved_cflags
	AC_SUBST([WARN_CFLAGS])
])
