/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The header of a GGUF file: two counts, typed metadata, and each tensor's name, shape, type and
 * place. Nothing gives its length, so it is read from the front, and no count in it is trusted.
 */
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>

#include "os/memory.h"
#include "tensor/gguf.h"
#include "tensor/json.h"

#define DEFAULT_ALIGNMENT 32
#define NESTING_MAX 16
#define READ_AHEAD ((size_t)64 << 10)

/* By the file's number for it: a type, and how many numbers a block has, in how many bytes. */
static const struct {
	enum cow_dtype dtype;
	int numbers, bytes;
} types[] = {
	[0] = { COW_FLOAT32 },
	[1] = { COW_FLOAT16 },
	[24] = { COW_INT8 },
	[25] = { COW_INT16 },
	[26] = { COW_INT32 },
	[27] = { COW_INT64 },
	[28] = { COW_FLOAT64 },
	[30] = { COW_BFLOAT16 },
	[2] = { COW_Q4_0, 32, 18 },
	[3] = { COW_Q4_1, 32, 20 },
	[6] = { COW_Q5_0, 32, 22 },
	[7] = { COW_Q5_1, 32, 24 },
	[8] = { COW_Q8_0, 32, 34 },
	[10] = { COW_Q2_K, 256, 84 },
	[11] = { COW_Q3_K, 256, 110 },
	[12] = { COW_Q4_K, 256, 144 },
	[13] = { COW_Q5_K, 256, 176 },
	[14] = { COW_Q6_K, 256, 210 },
	[15] = { COW_Q8_K, 256, 292 },
	[16] = { COW_IQ2_XXS, 256, 66 },
	[17] = { COW_IQ2_XS, 256, 74 },
	[18] = { COW_IQ3_XXS, 256, 98 },
	[19] = { COW_IQ1_S, 256, 50 },
	[20] = { COW_IQ4_NL, 32, 18 },
	[21] = { COW_IQ3_S, 256, 110 },
	[22] = { COW_IQ2_S, 256, 82 },
	[23] = { COW_IQ4_XS, 256, 136 },
	[29] = { COW_IQ1_M, 256, 56 },
	[34] = { COW_TQ1_0, 256, 54 },
	[35] = { COW_TQ2_0, 256, 66 },
	[39] = { COW_MXFP4, 32, 17 },
	[40] = { COW_NVFP4, 64, 36 },
	[41] = { COW_Q1_0, 128, 18 },
};

/* ggml computes with it, in blocks of 36 bytes. Some writers take them for 40. */
#define Q8_1 9

/* The types of metadata. */
enum {
	STRING = 8,
	ARRAY = 9
};

static const enum cow_dtype scalars[] = {
	COW_UINT8,   COW_INT8,	  COW_UINT16,
	COW_INT16,   COW_UINT32,  COW_INT32,
	COW_FLOAT32, COW_BOOL,	  [ARRAY + 1] = COW_UINT64,
	COW_INT64,   COW_FLOAT64,
};

/* After an error, which stays, all that is taken is 0. */
struct parser {
	const struct cw_input *input;
	struct cw_gguf *file;
	int error;
	uint64_t at;
	size_t ahead; /* bytes at the end of @window that come next */
	char window[READ_AHEAD];
};

#define FAIL(parser, ...) ((parser)->error = (parser)->error ?: cw_fail(__VA_ARGS__))

/* Whether @count more things of @size bytes can follow. */
static bool has_room(struct parser *parser, uint64_t count, size_t size)
{
	if (count > (parser->input->status.st_size - parser->at) / size)
		FAIL(parser, EBADMSG,
		     "truncated or damaged: its header goes past its end from byte %" PRIu64,
		     parser->at);
	else if (count > (CW_HEADER_MAX - parser->at) / size)
		FAIL(parser, EBADMSG, "its header is over the limit of 100 MB");
	return !parser->error;
}

static uint8_t take_byte(struct parser *parser)
{
	if (!has_room(parser, 1, 1))
		return 0;
	if (!parser->ahead) {
		parser->ahead = MIN(parser->input->status.st_size - parser->at, READ_AHEAD);
		parser->error =
			cw_input_read(parser->input, parser->at,
				      parser->window + READ_AHEAD - parser->ahead, parser->ahead);
	}
	parser->at++;
	return parser->window[READ_AHEAD - parser->ahead--];
}

static uint64_t take_number(struct parser *parser, size_t size)
{
	uint64_t number = 0;

	for (size_t i = 0; i < size; i++)
		number |= (uint64_t)take_byte(parser)
			  << 8 * (parser->file->big_endian ? size - 1 - i : i);
	return parser->error ? 0 : number;
}

static void put(struct parser *parser, struct cw_array *text, const char *part)
{
	if (!parser->error)
		parser->error = cw_array_append(text, part, strlen(part));
}

static void put_string(struct parser *parser, struct cw_array *text, bool quoted)
{
	uint64_t size = take_number(parser, 8);

	put(parser, text, quoted ? "\"" : "");
	for (; has_room(parser, size, 1) && size; size--) {
		uint8_t byte = take_byte(parser);
		char part[8] = { (char)byte };

		if (quoted && byte < ' ')
			snprintf(part, sizeof(part), "\\u%04x", byte);
		else if (quoted && (byte == '"' || byte == '\\'))
			snprintf(part, sizeof(part), "\\%c", byte);
		put(parser, text, *part ? part : CW_NUL);
	}
	put(parser, text, quoted ? "\"" : "");
}

/* With enough digits to give the same number back, and Python's words for what JSON lacks. */
static void format_real(char *to, size_t room, uint64_t bits, bool wide)
{
	float narrow;
	double value;

	memcpy(&narrow, &bits, sizeof(narrow));
	memcpy(&value, &bits, sizeof(value));
	value = wide ? value : narrow;
	if (isfinite(value))
		snprintf(to, room, "%.*g", wide ? 17 : 9, value);
	else
		snprintf(to, room, "%s",
			 isnan(value) ? "NaN" :
			 value < 0    ? "-Infinity" :
					"Infinity");
}

static void put_scalar(struct parser *parser, struct cw_array *text, enum cow_dtype dtype)
{
	size_t size = cow_dtype_size(dtype);
	uint64_t bits = take_number(parser, size), sign = (uint64_t)1 << (8 * size - 1);
	char part[32];

	if (dtype == COW_BOOL)
		snprintf(part, sizeof(part), "%s", bits ? "true" : "false");
	else if (cow_dtype_kind(dtype) == 'u')
		snprintf(part, sizeof(part), "%" PRIu64, bits);
	else if (cow_dtype_kind(dtype) == 'i')
		snprintf(part, sizeof(part), "%" PRId64, (int64_t)((bits ^ sign) - sign));
	else
		format_real(part, sizeof(part), bits, dtype == COW_FLOAT64);
	put(parser, text, part);
}

static void put_value(struct parser *parser, struct cw_array *text, uint32_t type, int depth)
{
	uint64_t count;

	if (type >= CW_COUNT(scalars)) {
		FAIL(parser, EBADMSG, "%" PRIu32 " is no type of value", type);
	} else if (type == STRING) {
		put_string(parser, text, depth);
	} else if (type != ARRAY) {
		put_scalar(parser, text, scalars[type]);
	} else if (depth == NESTING_MAX) {
		FAIL(parser, ENOTSUP, "its arrays are nested over %d deep", NESTING_MAX);
	} else {
		type = take_number(parser, 4);
		count = take_number(parser, 8);
		put(parser, text, "[");
		for (; has_room(parser, count, 1) && count; count--) {
			put_value(parser, text, type, depth + 1);
			put(parser, text, count > 1 ? "," : "");
		}
		put(parser, text, "]");
	}
}

/* A value as text, which the caller frees. NULL after an error. */
static char *take_text(struct parser *parser, uint32_t type)
{
	struct cw_array text = { 0 };

	put_value(parser, &text, type, 0);
	if (!parser->error)
		parser->error = cw_array_append(&text, "", 1);
	if (!parser->error)
		return text.data;
	free(text.data);
	return NULL;
}

static void take_pair(struct parser *parser)
{
	char *key = take_text(parser, STRING), *value = take_text(parser, take_number(parser, 4));
	struct cow_metadata pair = { key, value };

	if (!parser->error)
		parser->error = cw_array_append(&parser->file->metadata, &pair, sizeof(pair));
	if (!parser->error)
		return;
	if (key)
		cw_set_error("metadata \"%.200s\": %s", key, cow_last_error());
	free(key);
	free(value);
}

/* The file lists the axes from the innermost. */
static int take_layout(struct parser *parser, struct cow_layout *out)
{
	uint32_t ndim = take_number(parser, 4), type;
	int64_t shape[COW_MAX_DIMS];
	uint64_t offset;
	int error;

	if (ndim > COW_MAX_DIMS)
		return cw_fail(ENOTSUP, "its rank is over %d", COW_MAX_DIMS);
	for (uint32_t i = ndim; i--;)
		shape[i] = take_number(parser, 8);
	type = take_number(parser, 4);
	offset = take_number(parser, 8);
	if (parser->error)
		return parser->error;
	if (type == Q8_1)
		return cw_fail(ENOTSUP,
			       "writers disagree on the size of Q8_1: quantize it to Q8_0");
	if (type >= CW_COUNT(types) || !types[type].dtype)
		return cw_fail(ENOTSUP,
			       "its type %" PRIu32 " is withdrawn, or newer than this library",
			       type);
	if (types[type].numbers && parser->file->big_endian)
		return cw_fail(ENOTSUP,
			       "it is quantized and big-endian: convert the file to little-endian");
	if (cow_layout_init(out, types[type].dtype, shape, ndim))
		return -EBADMSG;
	error = types[type].numbers ?
			cw_count_packed_bytes(out, types[type].numbers, types[type].bytes) :
			0;
	out->offset = offset;
	return error;
}

static void take_tensor(struct parser *parser)
{
	char *name = take_text(parser, STRING);
	struct cow_entry entry = { name };

	if (!name)
		return;
	parser->error = cw_check_name(name, strlen(name));
	if (!parser->error)
		parser->error = take_layout(parser, &entry.layout);
	if (!parser->error)
		parser->error = cw_array_append(&parser->file->entries, &entry, sizeof(entry));
	if (!parser->error)
		return;
	cw_set_error("tensor \"%.200s\": %s", name, cow_last_error());
	free(name);
}

static void take_header(struct parser *parser)
{
	uint64_t tensors, pairs;
	uint32_t version;

	take_number(parser, strlen(CW_GGUF_MAGIC));
	version = take_number(parser, 4);
	parser->file->big_endian = !(version & 0xffff);
	version = parser->file->big_endian ? __builtin_bswap32(version) : version;
	if (version != 2 && version != 3)
		FAIL(parser, ENOTSUP, "GGUF version %" PRIu32 " is not 2 or 3", version);
	tensors = take_number(parser, 8);
	pairs = take_number(parser, 8);
	for (; has_room(parser, pairs, 1) && pairs; pairs--)
		take_pair(parser);
	for (; has_room(parser, tensors, 1) && tensors; tensors--)
		take_tensor(parser);
}

static int check_apart(const struct cow_entry *entries, size_t count)
{
	struct cow_entry *sorted = cw_os_calloc(count, sizeof(*sorted));
	int error = 0;

	if (!sorted)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		sorted[i] = entries[i];
	qsort(sorted, count, sizeof(*sorted), cw_by_place);
	for (size_t i = 1; i < count && !error; i++) {
		if (sorted[i - 1].layout.offset + cw_layout_bytes(&sorted[i - 1].layout) >
		    sorted[i].layout.offset)
			error = cw_fail(EBADMSG, "tensors \"%s\" and \"%s\" overlap",
					sorted[i - 1].name, sorted[i].name);
	}
	free(sorted);
	return error;
}

static int place_tensors(const struct cw_input *input, struct cw_gguf *file, uint64_t header_size)
{
	uint64_t alignment = cw_gguf_number(file, "general.alignment", DEFAULT_ALIGNMENT), end = 0;
	struct cow_entry *entries = file->entries.data;
	size_t count = file->entries.size / sizeof(*entries);

	if (!alignment || alignment & (alignment - 1) || alignment > UINT32_MAX)
		return cw_fail(EBADMSG, "its general.alignment is no power of two of 32 bits");
	for (size_t i = 0; i < count; i++) {
		struct cow_layout *layout = &entries[i].layout;

		if (layout->offset % alignment || layout->offset > INT64_MAX / 2)
			return cw_fail(EBADMSG,
				       "tensor \"%s\": its offset %zu is unaligned or too large",
				       entries[i].name, layout->offset);
		layout->offset += cw_round_up(header_size, alignment);
		if (cow_layout_count(layout))
			end = MAX(end, layout->offset + cw_layout_bytes(layout));
	}
	return cw_input_need_size(input, end) ?: check_apart(entries, count);
}

int cw_gguf_parse(const struct cw_input *input, struct cw_gguf *out)
{
	struct parser *parser = cw_os_calloc(1, sizeof(*parser));
	/* So that a decimal point is a point. */
	locale_t plain = newlocale(LC_ALL_MASK, "C", 0), outer;
	int error = parser && plain ? 0 : cw_fail(ENOMEM, "out of memory");

	*out = (struct cw_gguf){ 0 };
	if (!error) {
		parser->input = input;
		parser->file = out;
		outer = uselocale(plain);
		take_header(parser);
		uselocale(outer);
		error = parser->error ?: place_tensors(input, out, parser->at);
	}
	if (plain)
		freelocale(plain);
	free(parser);
	return error;
}

uint64_t cw_gguf_number(const struct cw_gguf *file, const char *key, uint64_t otherwise)
{
	const struct cow_metadata *pairs = file->metadata.data;

	for (size_t i = 0; i < file->metadata.size / sizeof(*pairs); i++) {
		const char *value = pairs[i].value;

		if (!strcmp(pairs[i].key, key))
			return value[strspn(value, "0123456789")] ? 0 : strtoull(value, NULL, 10);
	}
	return otherwise;
}

void cw_gguf_free(struct cw_gguf *file)
{
	struct cow_metadata *pairs = file->metadata.data;
	struct cow_entry *entries = file->entries.data;

	for (size_t i = 0; i < file->metadata.size / sizeof(*pairs); i++) {
		free((char *)pairs[i].key);
		free((char *)pairs[i].value);
	}
	for (size_t i = 0; i < file->entries.size / sizeof(*entries); i++)
		free((char *)entries[i].name);
	free(pairs);
	free(entries);
}
