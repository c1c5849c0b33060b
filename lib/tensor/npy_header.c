/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The header of a .npy file: a Python literal, as any version of NumPy or another writer spells it.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/error.h"
#include "os/util.h"
#include "tensor/npy.h"

static const char kinds[] = {
	[COW_BOOL] = 'b',      [COW_INT8] = 'i',       [COW_INT16] = 'i',   [COW_INT32] = 'i',
	[COW_INT64] = 'i',     [COW_UINT8] = 'u',      [COW_UINT16] = 'u',  [COW_UINT32] = 'u',
	[COW_UINT64] = 'u',    [COW_FLOAT16] = 'f',    [COW_FLOAT32] = 'f', [COW_FLOAT64] = 'f',
	[COW_COMPLEX64] = 'c', [COW_COMPLEX128] = 'c',
};

char cw_npy_kind(enum cow_dtype dtype)
{
	return (size_t)dtype < CW_COUNT(kinds) ? kinds[dtype] : 0;
}

struct parser {
	const char *start, *at;
	struct cw_file_tensor header;
};

static int expected(const struct parser *parser, const char *what)
{
	return cw_fail(EBADMSG, "malformed header: expected %s at its byte %td", what,
		       parser->at - parser->start);
}

static void skip_space(struct parser *parser)
{
	parser->at += strspn(parser->at, " \t\r\n");
}

static bool take(struct parser *parser, const char *token)
{
	skip_space(parser);
	if (strncmp(parser->at, token, strlen(token)) != 0)
		return false;
	parser->at += strlen(token);
	return true;
}

static bool take_string(struct parser *parser, char *out, size_t room)
{
	const char *end;

	take(parser, "u"); /* Python 2 */
	if (*parser->at != '\'' && *parser->at != '"')
		return false;
	end = strchr(parser->at + 1, *parser->at);
	if (!end || (size_t)(end - parser->at) > room)
		return false;
	*(char *)mempcpy(out, parser->at + 1, end - parser->at - 1) = '\0';
	parser->at = end + 1;
	return true;
}

static int parse_descr(struct parser *parser)
{
	char descr[32], known[8];
	const char *type = descr;

	if (take(parser, "["))
		return cw_fail(ENOTSUP, "it is a structured array: save each field on its own");
	if (!take_string(parser, descr, sizeof(descr)))
		return expected(parser, "a dtype");
	parser->header.big_endian = *type == '>';
	type += *type && strchr("<>|=", *type);
	for (size_t dtype = 0; dtype < CW_COUNT(kinds); dtype++) {
		snprintf(known, sizeof(known), "%c%d", kinds[dtype], (int)cow_dtype_size(dtype));
		if (kinds[dtype] && !strcmp(type, known)) {
			parser->header.layout.dtype = dtype;
			return 0;
		}
	}
	if (*type == 'O')
		return cw_fail(ENOTSUP, "it is an object array, whose data is a pickle");
	if (*type == 'V' || !strcmp(type, "f1"))
		return cw_fail(ENOTSUP,
			       "dtype '%s' does not say what the elements are: "
			       "save bfloat16 and float8 as safetensors",
			       descr);
	return cw_fail(ENOTSUP, "dtype '%s' is none that a tensor can have", descr);
}

static int parse_order(struct parser *parser)
{
	parser->header.fortran_order = take(parser, "True");
	if (parser->header.fortran_order || take(parser, "False"))
		return 0;
	return expected(parser, "True or False");
}

static int parse_shape(struct parser *parser)
{
	struct cow_layout *layout = &parser->header.layout;

	if (!take(parser, "("))
		return expected(parser, "a tuple");
	while (!take(parser, ")")) {
		char *end;

		if (*parser->at < '0' || *parser->at > '9')
			return expected(parser, "an extent");
		if (layout->ndim == COW_MAX_DIMS)
			return cw_fail(ENOTSUP, "its rank is over %d", COW_MAX_DIMS);
		errno = 0;
		layout->shape[layout->ndim++] = strtoll(parser->at, &end, 10);
		if (errno)
			return expected(parser, "an extent under 2^63");
		parser->at = end + (*end == 'L'); /* Python 2 */
		if (!take(parser, ",") && *parser->at != ')')
			return expected(parser, "',' or ')'");
	}
	return 0;
}

static const struct {
	const char *key;
	int (*parse)(struct parser *parser);
} fields[] = { { "descr", parse_descr },
	       { "fortran_order", parse_order },
	       { "shape", parse_shape } };

static int parse_field(struct parser *parser, bool *seen)
{
	char key[32];

	if (!take_string(parser, key, sizeof(key)) || !take(parser, ":"))
		return expected(parser, "a key");
	for (size_t i = 0; i < CW_COUNT(fields); i++) {
		if (!strcmp(key, fields[i].key) && !seen[i]) {
			seen[i] = true;
			return fields[i].parse(parser);
		}
	}
	return cw_fail(EBADMSG, "malformed header: key '%s' is unknown or repeated", key);
}

int cw_npy_parse(const char *text, size_t size, struct cw_file_tensor *out)
{
	struct parser parser = { text, text };
	struct cow_layout *layout = &parser.header.layout;
	bool seen[CW_COUNT(fields)] = { false };

	if (!take(&parser, "{"))
		return expected(&parser, "'{'");
	while (!take(&parser, "}")) {
		int error = parse_field(&parser, seen);

		if (error)
			return error;
		if (!take(&parser, ",") && *parser.at != '}')
			return expected(&parser, "',' or '}'");
	}
	skip_space(&parser);
	if (parser.at != text + size)
		return expected(&parser, "its end");
	for (size_t i = 0; i < CW_COUNT(fields); i++) {
		if (!seen[i])
			return cw_fail(EBADMSG, "malformed header: it has no '%s'", fields[i].key);
	}
	if (cow_layout_init(layout, layout->dtype, layout->shape, layout->ndim))
		return -EBADMSG;
	*out = parser.header;
	return 0;
}
