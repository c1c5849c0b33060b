/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Jansson does all the parsing and writing. This file only gets U+0000 past it, which safetensors
 * allows in a key and Jansson's parser refuses there, even with JSON_ALLOW_NUL.
 *
 * So Jansson never sees one. Its text has U+0001 and "0" in that place, and U+0001 and "1" for
 * U+0001. JSON has one way only to spell either.
 */
#include "tensor/json.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "os/memory.h"

/* Starts the escapes of both. */
#define ESCAPE "\\u000"
#define ESCAPE_SIZE (sizeof(ESCAPE) - 1)

static bool is_special(const char *text)
{
	return !strncmp(text, ESCAPE, ESCAPE_SIZE) &&
	       (text[ESCAPE_SIZE] == '0' || text[ESCAPE_SIZE] == '1');
}

/* From a file's JSON to Jansson's. @text has a 0 after its *@size bytes. */
static char *hide_in_json(const char *text, uint64_t *size)
{
	char *hidden = cw_os_calloc(1, *size + *size / ESCAPE_SIZE + 1), *to = hidden;

	for (size_t i = 0; hidden && i < *size; i++) {
		if (is_special(text + i)) {
			to = stpcpy(to, ESCAPE "1");
			i += ESCAPE_SIZE;
		} else if (text[i] == '\\' && i + 1 < *size) {
			*to++ = text[i++];
		}
		*to++ = text[i];
	}
	*size = to - hidden;
	return hidden;
}

static void reveal_in_json(char *text)
{
	char *to = text;

	for (; *text; *to++ = *text++) {
		if (is_special(text)) {
			to = mempcpy(to, ESCAPE, ESCAPE_SIZE);
			text += ESCAPE_SIZE + 1;
		} else if (*text == '\\') {
			*to++ = *text++;
		}
	}
	*to = '\0';
}

static char *hide(const char *text)
{
	char *hidden = cw_os_calloc(2, strlen(text) + 1), *to = hidden;

	while (hidden && *text) {
		bool nul = !strncmp(text, CW_NUL, strlen(CW_NUL));

		if (nul || *text == '\1')
			to = stpcpy(to, nul ? "\0010" : "\0011");
		else
			*to++ = *text;
		text += nul ? strlen(CW_NUL) : 1;
	}
	return hidden;
}

static char *reveal(const char *text)
{
	char *plain = cw_os_calloc(1, strlen(text) + 1), *to = plain;

	for (; plain && *text; text++) {
		if (*text == '\1')
			to = stpcpy(to, *++text == '0' ? CW_NUL : "\1");
		else
			*to++ = *text;
	}
	return plain;
}

/* A copy with plain text, or NULL. No text in a list is ever used. */
static json_t *reveal_all(json_t *json)
{
	json_t *copy, *value;
	const char *key;
	char *plain;

	if (json_is_string(json)) {
		plain = reveal(json_string_value(json));
		copy = json_string_nocheck(plain);
		free(plain);
		return copy;
	}
	if (!json_is_object(json))
		return json_incref(json);
	copy = json_object();
	json_object_foreach(json, key, value)
	{
		int failed;

		plain = reveal(key);
		failed = json_object_set_new_nocheck(copy, plain, reveal_all(value));
		free(plain);
		if (failed) {
			json_decref(copy);
			return NULL;
		}
	}
	return copy;
}

static int parse(const char *text, size_t size, const char *what, json_t **out)
{
	json_error_t cause;
	json_t *json = json_loadb(text, size, JSON_REJECT_DUPLICATES, &cause);

	if (!json)
		return cw_fail(EBADMSG, "%s is %sbad JSON at line %d, column %d: %s", what,
			       json_error_code(&cause) == json_error_premature_end_of_input ?
				       "truncated: " :
				       "",
			       cause.line, cause.column, cause.text);
	if (!json_is_object(json)) {
		json_decref(json);
		return cw_fail(EBADMSG, "%s is not a JSON object", what);
	}
	*out = json;
	return 0;
}

static int parse_hidden(const char *text, uint64_t size, const char *what, json_t **out)
{
	char *hidden = hide_in_json(text, &size);
	json_t *json;
	int error = hidden ? parse(hidden, size, what, &json) : -ENOMEM;

	free(hidden);
	if (error)
		return error;
	*out = reveal_all(json);
	json_decref(json);
	return *out ? 0 : cw_fail(ENOMEM, "out of memory");
}

int cw_json_read(const struct cw_input *input, uint64_t at, uint64_t size, const char *what,
		 json_t **out)
{
	char *text;
	int error;

	if (size > CW_HEADER_MAX)
		return cw_fail(EBADMSG, "%s has %" PRIu64 " bytes, over the limit of 100 MB", what,
			       size);
	text = cw_os_calloc(1, size + 1);
	error = text ? cw_input_read(input, at, text, size) : -ENOMEM;
	if (!error)
		error = (strstr(text, ESCAPE) ? parse_hidden : parse)(text, size, what, out);
	free(text);
	return error;
}

json_t *cw_json_string(const char *text)
{
	char *hidden = hide(text);
	json_t *json = json_string(hidden);

	free(hidden);
	return json;
}

int cw_json_set(json_t *object, const char *key, json_t *value)
{
	char *hidden = hide(key);
	int failed = json_object_set_new(object, hidden, value);

	free(hidden);
	if (failed)
		return cw_fail(ENOTSUP, "\"%s\" or its value is not UTF-8, or memory ran out", key);
	return 0;
}

int cw_json_text(const json_t *json, size_t flags, char **out)
{
	/* Not json_dumps(), whose memory is from an allocator that the program may have chosen. */
	size_t size = json_dumpb(json, NULL, 0, flags);
	char *text = size ? cw_os_calloc(1, size + 1) : NULL;

	if (!text || json_dumpb(json, text, size, flags) != size) {
		free(text);
		return cw_fail(ENOMEM, "out of memory");
	}
	reveal_in_json(text);
	*out = text;
	return 0;
}

int cw_check_name(const char *name, size_t size)
{
	json_t *json = strlen(name) == size ? json_string(name) : NULL;

	json_decref(json);
	return json ? 0 : cw_fail(ENOTSUP, "its name is not UTF-8, or has U+0000");
}
