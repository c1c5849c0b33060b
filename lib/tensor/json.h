/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* JSON through Jansson, with U+0000 in keys and strings, which is CW_NUL outside the file. */
#ifndef CW_TENSOR_JSON_H
#define CW_TENSOR_JSON_H

#include <jansson.h>

#include "tensor/io.h"

/* Parse @size bytes at @at as a JSON object, refusing repeated keys. Errors call it @what. */
int cw_json_read(const struct cw_input *input, uint64_t at, uint64_t size, const char *what,
		 json_t **out);

/* To write JSON, make its text with these two. The first gives NULL unless @text is UTF-8. */
json_t *cw_json_string(const char *text);
/* It takes @value. */
int cw_json_set(json_t *object, const char *key, json_t *value);
/* The caller frees *@out. */
int cw_json_text(const json_t *json, size_t flags, char **out);

/* A tensor's name of @size bytes has to be UTF-8 with no U+0000, as JSON and Python need it. */
int cw_check_name(const char *name, size_t size);

#endif
