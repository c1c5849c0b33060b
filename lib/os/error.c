/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "os/error.h"

#include <cowshm/base.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "os/util.h"

/* Room for a name of the longest kind, a path and a cause. */
#define MESSAGE_MAX 2048

static _Thread_local char last_error[MESSAGE_MAX];
static void (*log_hook)(const char *message);

const char *cow_version(void)
{
	return PACKAGE_VERSION;
}

const char *cow_last_error(void)
{
	return last_error;
}

void cw_set_error(const char *format, ...)
{
	char message[MESSAGE_MAX];
	int saved = errno;
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	memcpy(last_error, message, strlen(message) + 1);
	errno = saved;
}

void cow_set_log(void (*log)(const char *message))
{
	cw_store(&log_hook, log);
}

void cw_log(const char *format, ...)
{
	void (*log)(const char *message) = cw_load(&log_hook);
	char message[MESSAGE_MAX];
	va_list args;

	if (!log)
		return;
	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	log(message);
}
