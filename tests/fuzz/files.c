/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Files of tensors. Whatever loads must match its file, and come back the same from a save and a
 * second load, and whatever does not must be refused by name, with nothing left in the region.
 *
 * An input is a byte of options and up to three files, between form feeds: the one to load, and the
 * shards "a" and "b". A fuzzer seldom keeps a length right while it edits a header, so with
 * FRAME a file is a header's text, a zero byte and the data, and gets its prefix here.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compat/scratch.h"
#include "fuzz/fuzz.h"
#include "os/util.h"

enum options {
	FRAME = 1 << 0,
	INDEXED = 1 << 1, /* the first file is never framed, and the others exist */
	SAVE_SHARDS = 1 << 2,
	VERSION_2 = 1 << 3, /* of .npy */
	CONVERT = 1 << 4,
};

static void write_input(const char *name, const uint8_t *data, size_t size, bool npy,
			unsigned options)
{
	uint64_t length = strnlen((const char *)data, size);
	size_t skip = MIN(length + 1, size), total;
	char *bytes;
	FILE *file = open_memstream(&bytes, &total);

	CHECK(file);
	if (options & FRAME) {
		if (npy)
			fprintf(file, "\x93NUMPY%c%c", options & VERSION_2 ? 2 : 1, 0);
		fwrite(&length, !npy ? 8 : options & VERSION_2 ? 4 : 2, 1, file);
		fwrite(data, 1, length, file);
		data += skip;
		size -= skip;
	}
	fwrite(data, 1, size, file);
	OK(fclose(file));
	t_write_file(t_scratch(name).text, bytes, total);
	free(bytes);
}

static void expect_same_tensor(cow_buf *a, cow_buf *b)
{
	struct cow_layout left, right;

	OK(cow_tensor_layout(a, &left));
	OK(cow_tensor_layout(b, &right));
	CHECK(cow_layout_is_contiguous(&left));
	EQUAL(left.dtype, right.dtype);
	EQUAL(left.ndim, right.ndim);
	OK(memcmp(left.shape, right.shape, left.ndim * sizeof(*left.shape)));
	OK(memcmp(cow_tensor_data(a), cow_tensor_data(b),
		  cow_layout_count(&left) * cow_dtype_size(left.dtype)));
}

static void expect_same_checkpoint(cow_buf *a, cow_buf *b)
{
	struct cow_metadata pair, other;
	struct cow_entry entry;

	EQUAL(cow_checkpoint_count(a), cow_checkpoint_count(b));
	for (size_t i = 0; i < cow_checkpoint_count(a); i++) {
		cow_buf *left, *right;

		OK(cow_checkpoint_entry(a, i, &entry));
		OK(cow_checkpoint_get(a, entry.name, &left));
		OK(cow_checkpoint_get(b, entry.name, &right));
		expect_same_tensor(left, right);
		cow_release(left);
		cow_release(right);
	}
	for (size_t i = 0; !cow_checkpoint_metadata(a, i, &pair); i++) {
		size_t at = 0;

		do
			OK(cow_checkpoint_metadata(b, at++, &other));
		while (strcmp(pair.key, other.key) != 0);
		OK(strcmp(pair.value, other.value));
	}
}

static void round_trip(cow_region *region, cow_buf *buf, unsigned options, bool foreign)
{
	bool sharded = options & SAVE_SHARDS && cow_checkpoint_count(buf);
	struct t_path path = t_scratch(sharded ? "saved.json" : "saved");
	cow_buf *again;
	int error;

	error = cow_file_save(buf, path.text, &(struct cow_file_options){ .shard_size = 8 });
	/* Some types, names and bytes can be loaded and not saved. */
	if (error == -ENOTSUP && (foreign || options & CONVERT))
		return;
	OK(error);
	OK(cow_file_load(region, path.text, NULL, &again));
	if (cow_kind_of(buf) == COW_KIND_TENSOR)
		expect_same_tensor(buf, again);
	else
		expect_same_checkpoint(buf, again);
	cow_release(again);
}

/* @allowed are the options that count. */
static int run(const uint8_t *data, size_t size, bool npy, unsigned allowed)
{
	static const char *const names[] = { "input", "a", "b" };
	static cow_region *region;
	const uint8_t *end = data + size;
	unsigned options = size ? *data++ & allowed : 0;
	const uint8_t *first = data;
	bool indexed = !npy && options & INDEXED;
	struct t_path path = t_scratch(names[0]);
	struct cow_file_options how = { .float_dtype = options & CONVERT ? COW_BFLOAT16 : 0 };
	cow_buf *buf = NULL;
	int verdict;
	bool same;

	if (!region)
		region = t_region(16 * MIB);
	for (size_t i = 0; i < (npy ? 1 : CW_COUNT(names)); i++) {
		const uint8_t *cut = indexed ? memchr(data, '\f', end - data) : NULL;

		write_input(names[i], data, (cut ? cut : end) - data, npy,
			    indexed && !i ? 0 : options);
		data = cut ? cut + 1 : end;
	}
	verdict = cow_file_load(region, path.text, &how, &buf);
	if (verdict) {
		CHECK(!buf && t_error_says(path.text));
		/* Deflate can fill the region. The last three are from opening shards. */
		CHECK(verdict == -EBADMSG || verdict == -ENOTSUP || verdict == -ENOSPC ||
		      verdict == -ENOENT || verdict == -ENOTDIR || verdict == -ENAMETOOLONG);
	} else {
		OK(cow_file_matches(buf, path.text, &how, &same));
		CHECK(same);
		round_trip(region, buf, options,
			   size > 2 && (!memcmp(first, "PK", 2) || !memcmp(first, "GG", 2)));
		cow_release(buf);
	}
	EQUAL(t_stat(region, COW_STAT_BUFFERS), 0);
	return verdict;
}

static int run_npy(const uint8_t *data, size_t size)
{
	return run(data, size, true, ~0U);
}

static int run_bare(const uint8_t *data, size_t size)
{
	return run(data, size, true, SAVE_SHARDS | CONVERT);
}

static int run_safetensors(const uint8_t *data, size_t size)
{
	return run(data, size, false, ~0U);
}

/* @text starts with the options. */
#define SEED(text, expected) sink(text, sizeof(text) - 1, expected)
#define NPY(descr, order, shape) \
	"{'descr': " descr ", 'fortran_order': " order ", 'shape': " shape ", }\n\0"
/* clang-format off */
#define TENSOR(name, dtype, shape, span) \
	"\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" span "]}"
#define SHARDS \
	"\f{" TENSOR("x", "I16", "2", "0,4") "}\0xxxx" \
	"\f{" TENSOR("y", "U8", "3,2", "0,6") ",\"__metadata__\":{\"format\":\"pt\"}}\0yyyyyy"
#define MIXED \
	"{\"__metadata__\":{\"k\":\"v\",\"\":\"\\u00e9\"}," \
	TENSOR("b", "BF16", "", "8,10") "," \
	TENSOR("e", "BOOL", "0,7", "8,8") "," \
	TENSOR("a", "C64", "1", "0,8") "}\0aaaaaaaabb"
/* clang-format on */

static void npy_seeds(fuzz_sink *sink)
{
	SEED("\1" NPY("'<f4'", "False", "(2, 2)") "aaaabbbbccccdddd", 0);
	SEED("\1" NPY("'>i2'", "True", "(2, 3, 2)") "abcdefghijklmnopqrstuvwx", 0);
	SEED("\11" NPY("'>c16'", "False", "()") "abcdefghijklmnop", 0);
	SEED("\1" NPY("u'|b1'", "True", "(3L, 0L, 9223372036854775L)"), 0);
	SEED("\1" NPY("'|u1'", "True", "(1,1,1,1,1,1,1,1,1,1,1,1,1,2,2,2)") "abcdefgh", 0);
	SEED("\1" NPY("'<f8'", "False", "(4294967296, 4294967296)"), -EBADMSG);
	SEED("\1" NPY("'<u8'", "False", "(1,)") "abcdefg", -EBADMSG);
	SEED("\1" NPY("[('a', '<f4')]", "False", "(1,)") "abcd", -ENOTSUP);
	SEED("\1" NPY("'|O'", "False", "(1,)"), -ENOTSUP);
	SEED("\0\x93NUMPY\3\0\x31\0\0\0{'descr':'i1','fortran_order':False,'shape':(1,)}a", 0);
	SEED("\1" NPY("'<u1'", "False", "(1,)") "and more", 0);
}

/* One stored array; a folder and a deflated array, with all fields of 64 bits; nothing. */
static void npz_seeds(fuzz_sink *sink)
{
	SEED("\0PK\3\4\24\0\0\0\0\0\0\0!\0\330\221 \7D\0\0\0D\0\0\0\5\0\0\0a.npy\223NUMPY\1\0002\0"
	     "{'descr':'>f2','fortran_order':True,'shape':(2,2)}abcdefghPK\1\2\24\3\24\0\0\0\0\0"
	     "\0\0!\0\330\221 \7D\0\0\0D\0\0\0\5\0\0\0\0\0\0\0\0\0\0\0\200\1\0\0\0\0a.npyPK\5\6"
	     "\0\0\0\0\1\0\1\0003\0\0\0g\0\0\0\0\0",
	     0);
	SEED("\0PK\3\4-\0\0\0\10\0\0\0!\0\0\0\0\0\377\377\377\377\377\377\377\377\2\0\24\0d/\1\0\20"
	     "\0\0\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0\3\0PK\3\4-\0\0\0\10\0\0\0!\0\333\21M}\377\377\377"
	     "\377\377\377\377\377\1\0\24\0b\1\0\20\0d\0\0\0\0\0\0\0@\0\0\0\0\0\0\0\233\354\27\352"
	     "\33\20\311\310`\304P\255\236\222Z\234\134\244n\245n\223f\242\256\243\236\226_TR\224"
	     "\230\27\237_\224\222\12\24uK\314)N\325Q/\316H,HU\267\322\260\324\321\254e \22\0\0"
	     "PK\1\2-\3-\0\0\0\10\0\0\0!\0\0\0\0\0\377\377\377\377\377\377\377\377\2\0\24\0\0\0"
	     "\0\0\0\0\0\0\200\1\0\0\0\0d/\1\0\20\0\0\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0PK\1\2-\3-\0"
	     "\0\0\10\0\0\0!\0\333\21M}\377\377\377\377\377\377\377\377\1\0\34\0\0\0\0\0\0\0\0\0"
	     "\200\1\377\377\377\377b\1\0\30\0d\0\0\0\0\0\0\0@\0\0\0\0\0\0\0006\0\0\0\0\0\0\0PK"
	     "\6\6,\0\0\0\0\0\0\0-\0-\0\0\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0\217\0\0"
	     "\0\0\0\0\0\251\0\0\0\0\0\0\0PK\6\7\0\0\0\0008\1\0\0\0\0\0\0\1\0\0\0PK\5\6\0\0\0\0"
	     "\2\0\2\0\217\0\0\0\251\0\0\0\0\0",
	     0);
	SEED("\0PK\5\6\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", 0);
	SEED("\0PK\3\4", -EBADMSG);
}

#define U32(byte) byte "\0\0\0"
#define U64(byte) byte "\0\0\0\0\0\0\0"
#define GGUF(tensors, pairs) "\0GGUF" U32("\3") U64(tensors) U64(pairs)
#define ALIGNED_TO_1 U64("\21") "general.alignment" U32("\4") U32("\1")
#define VECTOR(name, extent, type, at) U64("\1") name U32("\1") U64(extent) U32(type) U64(at)

static void gguf_seeds(fuzz_sink *sink)
{
	SEED(GGUF("\0", "\0"), 0);
	SEED(GGUF("\2", "\1") ALIGNED_TO_1 VECTOR("a", "\2", "\0", "\0")
		     VECTOR("b", "\40", "\2", "\10") "aaaabbbbssqqqqqqqqqqqqqqqq",
	     0);
	SEED(GGUF("\0", "\2") U64("\1") "k" U32("\11") U32("\11") U64("\1") U32("\10") U64("\1")
		     U64("\3") "\"\0\n" U64("\1") "f" U32("\6") "abcd",
	     0);
	SEED("\0GGUF\0\0\0\3" U64("\0") U64("\0"), 0);
	SEED(GGUF("\0", "\1") U64("\13") "split.count" U32("\0") "\2", -EBADMSG);
	SEED(GGUF("\1", "\0") VECTOR("a", "\2", "\4", "\0"), -ENOTSUP);
	SEED(GGUF("\1", "\0") VECTOR("a", "\2", "\0", "\0"), -EBADMSG);
}

static void safetensors_seeds(fuzz_sink *sink)
{
	SEED("\1{}", 0);
	SEED("\1{" TENSOR("w", "F32", "2,1", "0,8") "}  \0aaaabbbb", 0);
	SEED("\5" MIXED, 0);
	SEED("\1{" TENSOR("a", "U8", "2", "0,2") "," TENSOR("b", "U8", "2", "1,3") "}\0abc",
	     -EBADMSG);
	SEED("\1{" TENSOR("a", "I8", "9223372036854775807", "0,9223372036854775807") "}", -EBADMSG);
	SEED("\1{" TENSOR("a", "F3", "1", "0,1") "}\0a", -ENOTSUP);
	SEED("\5{" TENSOR(
		     "a\\u0001", "F6_E2M3", "1,4",
		     "0,3") ",\"__metadata__\":{\"\\u0000\":\"\\\\u0000\\u00010\\u0000\"}}\0abc",
	     0);
	SEED("\0\2\0\0\0\0\0\0\0{}", 0);
	SEED("\3{\"metadata\":{\"total_size\":10,\"k\":\"v\"},"
	     "\"weight_map\":{\"x\":\"a\",\"y\":\"b\"}}" SHARDS,
	     0);
	SEED("\7\xef\xbb\xbf{\"weight_map\":{\"y\":\"./b\",\"x\":\"a\"}}" SHARDS, 0);
	SEED("\3{\"weight_map\":{\"x\":\"b\"}}" SHARDS, -EBADMSG);
	SEED("\3{\"weight_map\":{\"x\":\"../a\"}}" SHARDS, -EBADMSG);
	SEED("\3{\"weight_map\":{\"x\":\"c\"}}" SHARDS, -ENOENT);
}

const struct fuzz_target fuzz_npy = { "npy", run_npy, npy_seeds };
const struct fuzz_target fuzz_npz = { "npz", run_bare, npz_seeds };
const struct fuzz_target fuzz_gguf = { "gguf", run_bare, gguf_seeds };
const struct fuzz_target fuzz_safetensors = { "safetensors", run_safetensors, safetensors_seeds };
