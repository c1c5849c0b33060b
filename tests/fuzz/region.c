/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Region files. An input is a byte of options and a list of edits to the sample region. Whatever
 * they do, nothing crashes or hangs, a file that is refused or only inspected is not written to,
 * and one that is accepted is still sound after everything in it has been used.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "compat/sample.h"
#include "compat/scratch.h"
#include "fuzz/fuzz.h"
#include "fuzz/region.h"
#include "mapping/mapping.h"
#include "sync/format.h"

#define SPANS_MAX 128
#define EDITS_MAX 32
/* Larger buffers are only data. Smaller ones include tickets and ragged offsets. */
#define EDITED_BUFFER_MAX 64

/* The sample, and the parts of it that mean something. */
static struct {
	struct cw_region r; /* on a private copy of the file */
	bool *written;	    /* by page: whether it has anything but zeros */
	struct span {
		uint64_t offset, size;
	} spans[SPANS_MAX];
	unsigned span_count;
} image;

static void add_span(const void *start, size_t size)
{
	CHECK(image.span_count < SPANS_MAX);
	image.spans[image.span_count++] =
		(struct span){ (const char *)start - image.r.window, cw_round_up(size, 8) };
}

static void find_spans(const struct cw_region *r)
{
	static const size_t strides[CW_TABLES] = { sizeof(*r->members),	    sizeof(*r->contexts),
						   sizeof(*r->holds),	    sizeof(*r->slabs),
						   sizeof(struct cw_block), sizeof(struct cw_block),
						   sizeof(uint32_t) };

	add_span(r->header, offsetof(struct cw_header, large_spares) + 2 * sizeof(uint64_t));
	for (int id = 0; id < CW_TABLES; id++)
		add_span(r->window + r->layout.table_offset[id],
			 MIN(cw_table_top(r, id) + 1,
			     id < CW_BLOCKS || id == CW_BUCKETS ? UINT32_MAX : 8) *
				 strides[id]);
	for (uint32_t index = 1; index < cw_table_top(r, CW_CONTEXTS); index++) {
		const struct cw_context *context = &r->contexts[index];

		if (context->kind && context->kind != CW_CHUNK && context->size &&
		    context->offset && context->kind != CW_PIN &&
		    (context->kind != CW_BUFFER || context->size <= EDITED_BUFFER_MAX))
			add_span(cw_bytes(r, context), context->size);
	}
}

static void load_image(void)
{
	static const char zeros[CW_PAGE_MIN];
	struct cw_region *r = &image.r;
	struct t_path path = t_scratch("sample");

	sample_make(path.text);
	OK(cw_region_open(r, path.text, 0, COW_INSPECT));
	CHECK(mmap(r->window, r->layout.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED,
		   r->fd, 0) == r->window);
	r->header->tick_ms = 0;
	image.written = t_shared(r->layout.size / CW_PAGE_MIN);
	for (off_t at = 0; (at = lseek(r->fd, at, SEEK_DATA)) >= 0; at += CW_PAGE_MIN)
		image.written[at / CW_PAGE_MIN] = memcmp(r->window + at, zeros, CW_PAGE_MIN) != 0;
	find_spans(r);
	for (unsigned i = 0; i < image.span_count; i++)
		for (uint64_t at = 0; at < image.spans[i].size; at += 8)
			image.written[(image.spans[i].offset + at) / CW_PAGE_MIN] = true;
}

const struct cw_region *fuzz_sample(void)
{
	if (!image.written)
		load_image();
	return &image.r;
}

struct fuzz_edit fuzz_edit_at(const void *field, enum fuzz_operation operation, uint32_t value)
{
	uint64_t offset = (const char *)field - image.r.window;
	uint8_t span = 0;

	while (offset - image.spans[span].offset >= image.spans[span].size)
		CHECK(++span < image.span_count);
	return (struct fuzz_edit){ span, operation, offset - image.spans[span].offset, value };
}

/* The word of 8 bytes that @edit is in. */
static uint64_t *word_of(struct fuzz_edit edit, unsigned at)
{
	struct span span = image.spans[edit.span % image.span_count];

	return (uint64_t *)(image.r.window + span.offset) + at % span.size / 8;
}

static void apply(struct fuzz_edit edit)
{
	uint64_t *word = word_of(edit, edit.at);
	uint8_t *byte = (uint8_t *)word + edit.at % 8;
	uint32_t half;

	switch (edit.operation % FUZZ_OPERATIONS) {
	case FUZZ_SET_8:
		*byte = edit.value;
		break;
	case FUZZ_FLIP:
		*byte ^= 1 << edit.value % 8;
		break;
	case FUZZ_SET_32:
	case FUZZ_ADD_32:
		byte -= edit.at % 4;
		memcpy(&half, byte, sizeof(half));
		half = edit.operation % FUZZ_OPERATIONS == FUZZ_SET_32 ? edit.value :
									 half + (int8_t)edit.value;
		memcpy(byte, &half, sizeof(half));
		break;
	case FUZZ_SET_64:
		*word = (int32_t)edit.value;
		break;
	case FUZZ_SET_OWNER:
		*word = cw_owner(edit.value % 8, edit.value >> 8 & 0xff);
		break;
	default:
		*word = *word_of(edit, edit.value);
	}
}

static int write_image(size_t size)
{
	size_t pages = image.r.layout.size / CW_PAGE_MIN;
	int fd = memfd_create("fuzz", MFD_CLOEXEC);
	const bool *first = image.written, *end = first + pages;

	CHECK(fd >= 0);
	while ((first = memchr(first, true, end - first))) {
		size_t at = (first - image.written) * CW_PAGE_MIN, length = 0;

		for (; first < end && *first; first++)
			length += CW_PAGE_MIN;
		EQUAL(pwrite(fd, image.r.window + at, length, at), length);
	}
	OK(ftruncate(fd, size));
	return fd;
}

/* Reading a hole through a mapping fills it, so holes may have become zeros. */
static void expect_untouched(int fd, size_t size)
{
	static char bytes[64 * CW_PAGE_MIN];
	size_t pages = 0, expected = 0;
	off_t at = 0;

	EQUAL(lseek(fd, 0, SEEK_END), size);
	while ((at = lseek(fd, at, SEEK_DATA)) >= 0) {
		size_t length = MIN((size_t)(lseek(fd, at, SEEK_HOLE) - at), sizeof(bytes));

		EQUAL(pread(fd, bytes, length, at), length);
		OK(memcmp(bytes, image.r.window + at, length));
		for (size_t done = 0; done < length; done += CW_PAGE_MIN)
			pages += image.written[(at + done) / CW_PAGE_MIN];
		at += length;
	}
	for (const bool *next = image.written, *end = next + cw_div_up(size, CW_PAGE_MIN);
	     (next = memchr(next, true, end - next)); next++)
		expected++;
	EQUAL(pages, expected);
}

static int try_file(int fd, size_t size)
{
	cow_region *region;
	int looked = cow_region_open_fd(fd, COW_INSPECT, &region), verdict;

	if (!looked) {
		fuzz_inspect(region);
		looked = cow_region_check(region);
		cow_region_close(region);
	}
	expect_untouched(fd, size);
	verdict = cow_region_open_fd(fd, 0, &region);
	EQUAL(verdict, looked);
	if (verdict) {
		CHECK(verdict == -EUCLEAN || verdict == -EMEDIUMTYPE ||
		      verdict == -EPROTONOSUPPORT);
		CHECK(t_error_says("region '"));
		expect_untouched(fd, size);
		return verdict;
	}
	verdict = fuzz_use(region);
	cow_region_close(region);
	OK(cow_region_open_fd(fd, COW_INSPECT, &region));
	OK(cow_region_check(region));
	cow_region_close(region);
	return verdict;
}

static int run(const uint8_t *data, size_t size)
{
	const struct cw_region *r = fuzz_sample();
	struct cw_identity *identity = &r->header->identity;
	const struct cw_identity good = *identity;
	unsigned options = size ? data[0] : 0;
	size_t count = MIN((size - !!size) / sizeof(struct fuzz_edit), EDITS_MAX);
	size_t file_size = r->layout.size;
	struct fuzz_edit edits[EDITS_MAX];
	uint64_t before[EDITS_MAX];
	int fd, verdict;

	if (options & FUZZ_DEAD_OWNER)
		r->header->lock = r->header->last_member << 1;
	for (size_t i = 0; i < count; i++) {
		memcpy(&edits[i], data + 1 + i * sizeof(*edits), sizeof(*edits));
		before[i] = *word_of(edits[i], edits[i].at);
		apply(edits[i]);
	}
	if (options & FUZZ_FIX_CHECKSUM)
		identity->checksum =
			cw_hash(identity->id, sizeof(good) - offsetof(struct cw_identity, id));
	if ((options & FUZZ_TRUNCATE) == FUZZ_TRUNCATE && count)
		file_size = edits->value % file_size;
	fd = write_image(file_size);
	verdict = try_file(fd, file_size);
	close(fd);

	while (count--)
		*word_of(edits[count], edits[count].at) = before[count];
	*identity = good;
	r->header->lock = 0;
	return verdict;
}

const struct fuzz_target fuzz_region = { "region", run, fuzz_region_seeds };
