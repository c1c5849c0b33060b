/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A string that grows, for the rows of cowshm ls. With printf(), the JSON of a million rows would
 * take two fifths longer.
 */
#ifndef COWSHM_TOOL_LINE_H
#define COWSHM_TOOL_LINE_H

#include <stdlib.h>
#include <string.h>

#include "output/output.h"

/* It starts zeroed, and its owner frees @text. */
struct line {
	char *text;
	size_t length, room;
};

static inline void add_bytes(struct line *line, const char *bytes, size_t size)
{
	if (line->length + size >= line->room) {
		line->room = 2 * (line->length + size) + 256;
		line->text = or_die(realloc(line->text, line->room));
	}
	memcpy(line->text + line->length, bytes, size);
	line->length += size;
	line->text[line->length] = '\0';
}

static inline void add(struct line *line, const char *text)
{
	add_bytes(line, text, strlen(text));
}

static inline void add_number(struct line *line, const char *before, uint64_t number)
{
	char digits[20], *at = digits + sizeof(digits);

	do
		*--at = '0' + number % 10;
	while (number /= 10);
	add(line, before);
	add_bytes(line, at, digits + sizeof(digits) - at);
}

static inline void add_printable(struct line *line, const char *text)
{
	char *safe = is_plain(text) ? NULL : printable(text);

	add(line, safe ? safe : text);
	free(safe);
}

static inline void add_string(struct line *line, const char *before, const char *text)
{
	add(line, before);
	if (is_plain(text)) {
		add(line, "\"");
		add(line, text);
		add(line, "\"");
	} else {
		json_t *json = json_text(text);
		char *quoted = or_die(json_dumps(json, JSON_ENCODE_ANY | JSON_ENSURE_ASCII));

		add(line, quoted);
		free(quoted);
		json_decref(json);
	}
}

#endif
