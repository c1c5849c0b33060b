/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The detail behind a negative errno, and the log hook. */
#ifndef CW_OS_ERROR_H
#define CW_OS_ERROR_H

#include <errno.h>

/*
 * Set cow_last_error() to "operation, object: cause". An argument may be cow_last_error() itself,
 * to put context before it; %m is the text of errno.
 */
void cw_set_error(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

/* Set the detail and give -@code. */
#define cw_fail(code, ...) (cw_set_error(__VA_ARGS__), -(code))

/* The same for the errno of a call that just failed. Its text is appended. */
#define cw_fail_errno(format, ...) (cw_set_error(format ": %m", ##__VA_ARGS__), cw_minus_errno())

static inline int cw_minus_errno(void)
{
	int code = -errno;

	return code < 0 ? code : -EIO;
}

void cw_log(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

#endif
