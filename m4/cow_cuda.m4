# SPDX-License-Identifier: LGPL-2.1-or-later
# COW_CUDA: find the CUDA Toolkit. Sets NVCC, NVCCFLAGS, CUDA_CPPFLAGS and the conditional CUDA.
# Nothing of it is linked: the driver is loaded at first use.
AC_DEFUN([COW_CUDA], [
	AC_ARG_WITH([cuda], [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@],
		[use the CUDA Toolkit, 12 or later @<:@default: if it is found@:>@])])
	AC_ARG_VAR([NVCC], [the CUDA compiler])
	AC_ARG_VAR([NVCCFLAGS], [its flags, which choose the GPUs to compile for])
	cow_cuda=no
	AS_CASE([$with_cuda],
		[no], [],
		[""|yes], [AC_PATH_PROG([NVCC], [nvcc], [], [$PATH:/usr/local/cuda/bin])],
		[NVCC=$with_cuda/bin/nvcc])
	AS_IF([test "$with_cuda" != no && test -n "$NVCC"], [
		cow_cuda_include=$($NVCC -dryrun -E -x cu /dev/null 2>&1 |
			sed -n 's/.* INCLUDES="-I\(@<:@^"@:>@*\)".*/\1/p')
		CUDA_CPPFLAGS=${cow_cuda_include:+-isystem $cow_cuda_include}
		# Code for one GPU of each generation runs on the rest of it, and PTX on later ones.
		AS_IF([test -z "$NVCCFLAGS"], [
			for cow_sm in 75 80 90 100 120; do
				AS_IF([$NVCC --list-gpu-code 2>/dev/null | grep -qx sm_$cow_sm],
					[NVCCFLAGS="$NVCCFLAGS -gencode arch=compute_75,code=sm_$cow_sm"])
			done
			NVCCFLAGS="$NVCCFLAGS -gencode arch=compute_75,code=compute_75"])
		AC_MSG_CHECKING([whether $NVCC is of CUDA 12 or later, and works])
		cow_saved_cppflags=$CPPFLAGS
		CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
		AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#include <cuda.h>
			_Static_assert(CUDA_VERSION >= 12000, "too old");]])],
			[AS_IF([$NVCC $NVCCFLAGS -E -x cu /dev/null >/dev/null 2>&AS_MESSAGE_LOG_FD],
				[cow_cuda=yes])])
		CPPFLAGS=$cow_saved_cppflags
		AC_MSG_RESULT([$cow_cuda])])
	AS_IF([test "$cow_cuda" = no && test "${with_cuda:-no}" != no],
		[AC_MSG_ERROR([--with-cuda needs a working CUDA Toolkit, 12 or later: see config.log])])
	AC_SUBST([CUDA_CPPFLAGS])
	AM_CONDITIONAL([CUDA], [test "$cow_cuda" = yes])
])
