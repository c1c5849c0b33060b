/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Sizes, counts and tolerances on the command line, as people type them: 512M, 1.5GiB, 1e-3. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "command.h"

#define BLANKS " \t\r\n"
#define DIGITS "0123456789"

static bool only_blanks(const char *text)
{
	return !text[strspn(text, BLANKS)];
}

/* As in coreutils: K and KiB are 1,024, KB is 1,000. 0 for anything else. */
static uint64_t unit_size(const char *unit)
{
	static const char prefixes[] = "KMGTP";
	const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
	uint64_t base = 1024, size = 1;

	if (prefix)
		unit++;
	if (prefix && tolower((unsigned char)*unit) == 'i')
		unit++;
	else if (tolower((unsigned char)*unit) == 'b')
		base = 1000;
	unit += tolower((unsigned char)*unit) == 'b';
	for (const char *at = prefixes; prefix && at <= prefix; at++)
		size *= base;
	return only_blanks(unit) ? size : 0;
}

uint64_t parse_size(const char *option, const char *text)
{
	const char *start = text + strspn(text, BLANKS), *unit = start + strspn(start, DIGITS ".");
	uint64_t size = unit_size(unit + strspn(unit, BLANKS));
	char *end;
	long double bytes = strtold(start, &end) * size;

	if (end != unit || end == start || !size || (size == 1 && strchr(start, '.')))
		usage_error("%s: \"%s\" is no size; write it like 512M, 1.5GiB or 4096", option,
			    text);
	if (bytes < 1 || bytes > (long double)INT64_MAX)
		usage_error("%s: \"%s\" is outside 1 byte to 2^63 - 1", option, text);
	return llroundl(bytes);
}

long parse_integer(const char *option, const char *text, long least, long most)
{
	char *end;
	long value;

	errno = 0;
	value = strtol(text, &end, 10);
	if (errno || end == text || !only_blanks(end) || value < least || value > most)
		usage_error("%s: \"%s\" is no whole number from %ld to %ld", option, text, least,
			    most);
	return value;
}

double parse_number(const char *option, const char *text)
{
	char *end;
	double value = strtod(text, &end);

	if (end == text || !only_blanks(end) || !(value >= 0))
		usage_error("%s: \"%s\" is no number of 0 or more; write it like 0.01 or 1e-5",
			    option, text);
	return value;
}
