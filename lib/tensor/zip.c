/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * An archive ends with a record that says where its directory is. That says where each member's own
 * header is, which its data follows. A number that does not fit its field is all ones there, and is
 * given again with 64 bits.
 *
 * zlib inflates and sums; only these records are read here. Under `cowshm run` every process loads
 * what this library links, and libzip would bring OpenSSL, and libarchive libxml2 and five more.
 * minizip brings nothing, but zlib ships it unsupported, and its codes do not name the damage.
 */
#include "tensor/zip.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "os/memory.h"

#define PACKED __attribute__((packed, may_alias))

struct PACKED end {
	char magic[4];
	uint16_t disk, directory_disk, count_here, count;
	uint32_t directory_size, directory_at;
	uint16_t comment_size;
};

/* Comes right before the end, if there is a wide end. */
struct PACKED locator {
	char magic[4];
	uint32_t disk;
	uint64_t wide_end_at;
	uint32_t disks;
};

struct PACKED wide_end {
	char magic[4];
	uint64_t size;
	uint16_t made_by, needs;
	uint32_t disk, directory_disk;
	uint64_t count_here, count, directory_size, directory_at;
};

/* Followed by the name, the extras and the comment. */
struct PACKED listing {
	char magic[4];
	uint16_t made_by, needs, flags, method, time, date;
	uint32_t checksum, packed_size, size;
	uint16_t name_size, extras_size, comment_size, disk, inner_attributes;
	uint32_t attributes, header_at;
};

struct PACKED extra {
	uint16_t kind, size;
};

/* Followed by the name and the extras. The sum and the sizes may be left out here. */
struct PACKED header {
	char magic[4];
	uint16_t needs, flags, method, time, date;
	uint32_t checksum, packed_size, size;
	uint16_t name_size, extras_size;
};

enum {
	WIDE_EXTRA = 1,
	ENCRYPTED = 1,
	STORED = 0,
	DEFLATED = 8,
	/* Deflate gives at most 258 bytes for 2 bits. */
	RATIO_MAX = 1032,
};

static int damaged(const char *cause)
{
	return cw_fail(EBADMSG, "damaged zip archive: %s", cause);
}

/* A comment may follow the end. */
static int find_end(const struct cw_input *archive, struct end *out, uint64_t *at)
{
	size_t size = MIN((uint64_t)archive->status.st_size, sizeof(*out) + UINT16_MAX);
	uint64_t start = archive->status.st_size - size;
	char *tail = cw_os_calloc(1, size);
	int error = tail ? cw_input_read(archive, start, tail, size) : -ENOMEM;
	bool found = false;

	for (size_t left = sizeof(*out); !error && !found && left <= size; left++) {
		memcpy(out, tail + size - left, sizeof(*out));
		found = !memcmp(out->magic, "PK\5\6", 4) &&
			out->comment_size <= left - sizeof(*out);
		*at = start + size - left;
	}
	free(tail);
	if (!error && !found)
		return cw_fail(EBADMSG,
			       "truncated: it is a zip archive with no directory at its end");
	return error;
}

static int read_end(const struct cw_input *archive, struct wide_end *out)
{
	struct locator locator = { 0 };
	struct end end;
	uint64_t at = 0;
	int error = find_end(archive, &end, &at);

	if (!error && at >= sizeof(locator))
		error = cw_input_read(archive, at - sizeof(locator), &locator, sizeof(locator));
	if (error)
		return error;
	*out = (struct wide_end){ .disk = end.disk,
				  .count = end.count,
				  .directory_size = end.directory_size,
				  .directory_at = end.directory_at };
	if (!memcmp(locator.magic, "PK\6\7", 4)) {
		if (locator.wide_end_at > at)
			return damaged("its end points outside it");
		at = locator.wide_end_at;
		error = cw_input_read(archive, at, out, sizeof(*out));
		if (error)
			return error;
		if (memcmp(out->magic, "PK\6\6", 4) != 0)
			return damaged("its 64-bit end is missing");
	}
	if (out->disk)
		return cw_fail(ENOTSUP, "it is one part of a split zip archive: join them first");
	if (out->directory_at > at || out->directory_size != at - out->directory_at ||
	    out->count > out->directory_size / sizeof(struct listing))
		return damaged("its directory is not where its end says");
	if (out->directory_size > CW_HEADER_MAX)
		return cw_fail(EBADMSG, "its directory is over the limit of 100 MB");
	return 0;
}

static int widen(struct cw_zip_member *member, const char *extras, size_t size)
{
	uint64_t *fields[] = { &member->size, &member->packed_size, &member->header_at };
	size_t room = 0;

	while (!room && size >= sizeof(struct extra)) {
		const struct extra *extra = (const void *)extras;

		extras += sizeof(*extra);
		size -= sizeof(*extra);
		if (extra->size > size)
			return damaged("a member's extra field is cut short");
		if (extra->kind == WIDE_EXTRA) {
			room = extra->size;
		} else {
			extras += extra->size;
			size -= extra->size;
		}
	}
	for (size_t i = 0; i < CW_COUNT(fields) && room >= sizeof(uint64_t); i++) {
		if (*fields[i] != UINT32_MAX)
			continue;
		memcpy(fields[i], extras, sizeof(uint64_t));
		extras += sizeof(uint64_t);
		room -= sizeof(uint64_t);
	}
	return 0;
}

/* Take the listing at *@at, and move on. */
static int list_member(char **at, const char *end, struct cw_zip_member *out)
{
	struct listing listing = { 0 };
	char *start = *at, *name = start + sizeof(listing);
	size_t size;

	memcpy(&listing, start, MIN(sizeof(listing), (size_t)(end - start)));
	size = sizeof(listing) + listing.name_size + listing.extras_size + listing.comment_size;
	if (memcmp(listing.magic, "PK\1\2", 4) != 0 || size > (size_t)(end - start))
		return damaged("its directory lacks a member");
	*at += size;
	*out = (struct cw_zip_member){
		start,	      listing.name_size, listing.header_at, listing.packed_size,
		listing.size, listing.checksum,	 listing.method,    listing.flags
	};
	/* The name moves to where there is room to end it. */
	memmove(start, name, listing.name_size);
	start[listing.name_size] = '\0';
	return widen(out, name + listing.name_size, listing.extras_size);
}

int cw_zip_list(const struct cw_input *archive, struct cw_zip *out)
{
	struct wide_end end;
	uint64_t room;
	char *at;
	int error = read_end(archive, &end);

	*out = (struct cw_zip){ 0 };
	if (error)
		return error;
	if (!(out->members = cw_os_calloc(end.count, sizeof(*out->members))) ||
	    !(at = out->directory = cw_os_calloc(1, end.directory_size + sizeof(struct listing))))
		return -ENOMEM;
	error = cw_input_read(archive, end.directory_at, at, end.directory_size);
	for (room = end.directory_at; !error && out->count < end.count; out->count++) {
		struct cw_zip_member *member = &out->members[out->count];

		error = list_member(&at, out->directory + end.directory_size, member);
		if (!error && (member->packed_size > room || member->header_at > end.directory_at))
			error = damaged("its members do not fit in it");
		room -= member->packed_size;
	}
	if (!error && at != out->directory + end.directory_size)
		error = damaged("its directory has more members than its end says");
	return error;
}

void cw_zip_free(struct cw_zip *zip)
{
	free(zip->members);
	free(zip->directory);
}

struct cw_unzip {
	const struct cw_input *archive;
	const struct cw_zip_member *member;
	uint64_t data_at, taken; /* in the archive */
	uint64_t given;		 /* of the contents */
	uint32_t checksum;
	z_stream stream;
	size_t room;
	unsigned char packed[];
};

/* All that is read ahead, or summed, at a time. It stays in the core's cache. */
#define STEP ((size_t)128 << 10)

static int check_member(const struct cw_zip_member *member)
{
	if (member->flags & ENCRYPTED)
		return cw_fail(ENOTSUP, "it is encrypted");
	if (member->method != STORED && member->method != DEFLATED)
		return cw_fail(ENOTSUP, "it is compressed by method %d, and only deflate is read",
			       member->method);
	if (member->method == STORED ? member->size != member->packed_size :
				       member->size / RATIO_MAX > member->packed_size)
		return cw_fail(EBADMSG, "damaged: %" PRIu64 " bytes cannot hold its %" PRIu64,
			       member->packed_size, member->size);
	return 0;
}

/* The name has no checksum, but is there twice. */
static int find_data(const struct cw_input *archive, const struct cw_zip_member *member,
		     uint64_t *out)
{
	size_t size = sizeof(struct header) + member->name_size;
	struct header *header = cw_os_calloc(1, size);
	int error = header ? cw_input_read(archive, member->header_at, header, size) : -ENOMEM;

	if (!error &&
	    (memcmp(header->magic, "PK\3\4", 4) != 0 || header->name_size != member->name_size ||
	     memcmp(header + 1, member->name, member->name_size) != 0))
		error = cw_fail(EBADMSG, "damaged: its header disagrees with the directory");
	if (!error)
		*out = member->header_at + size + header->extras_size;
	free(header);
	return error;
}

int cw_unzip_open(const struct cw_input *archive, const struct cw_zip_member *member,
		  struct cw_input *out)
{
	size_t room = member->method == DEFLATED ? MIN(member->packed_size, STEP) : 0;
	struct cw_unzip *unzip;
	int error = check_member(member);

	*out = (struct cw_input){ .fd = -1, .status.st_size = member->size };
	if (error)
		return error;
	out->member = unzip = cw_os_calloc(1, sizeof(*unzip) + room);
	if (!unzip)
		return -ENOMEM;
	unzip->archive = archive;
	unzip->member = member;
	unzip->room = room;
	if (member->method == DEFLATED && inflateInit2(&unzip->stream, -MAX_WBITS) != Z_OK)
		return cw_fail(ENOMEM, "out of memory");
	return find_data(archive, member, &unzip->data_at);
}

static int take(struct cw_unzip *unzip, void *to, size_t size)
{
	unzip->taken += size;
	return cw_input_read(unzip->archive, unzip->data_at + unzip->taken - size, to, size);
}

static int inflate_into(struct cw_unzip *unzip, void *to, size_t size)
{
	z_stream *stream = &unzip->stream;
	int status = Z_OK;

	stream->next_out = to;
	stream->avail_out = size;
	while (stream->avail_out && status == Z_OK) {
		if (!stream->avail_in) {
			size_t part = MIN(unzip->member->packed_size - unzip->taken, unzip->room);
			int error = take(unzip, unzip->packed, part);

			if (error)
				return error;
			stream->next_in = unzip->packed;
			stream->avail_in = part;
		}
		status = inflate(stream, Z_NO_FLUSH);
	}
	if (status == Z_MEM_ERROR)
		return cw_fail(ENOMEM, "out of memory");
	if (stream->avail_out || status == Z_DATA_ERROR)
		return cw_fail(EBADMSG, "damaged: cannot inflate it: %s",
			       stream->msg ? stream->msg : "it ends early");
	return 0;
}

static int give(struct cw_unzip *unzip, void *to, size_t size)
{
	int error = unzip->member->method == STORED ? take(unzip, to, size) :
						      inflate_into(unzip, to, size);

	if (!error)
		unzip->checksum = crc32_z(unzip->checksum, to, size);
	unzip->given += size;
	return error;
}

int cw_unzip_read(struct cw_unzip *unzip, uint64_t at, void *to, size_t size)
{
	char skipped[4096];
	int error = 0;

	if (at < unzip->given)
		return cw_fail(ESPIPE, "it cannot be read backwards");
	if (at + size > unzip->member->size)
		return cw_fail(EBADMSG, "truncated: it ends before byte %" PRIu64, at + size);
	while (!error && unzip->given < at)
		error = give(unzip, skipped, MIN(at - unzip->given, sizeof(skipped)));
	for (size_t done = 0; done < size && !error; done += STEP)
		error = give(unzip, (char *)to + done, MIN(size - done, STEP));
	return error;
}

int cw_unzip_finish(struct cw_unzip *unzip)
{
	int error = cw_unzip_read(unzip, unzip->member->size, NULL, 0);

	if (!error && unzip->checksum != unzip->member->checksum)
		return cw_fail(EBADMSG, "damaged: its checksum is wrong");
	return error;
}

void cw_unzip_close(struct cw_unzip *unzip)
{
	if (unzip && unzip->member->method == DEFLATED)
		inflateEnd(&unzip->stream);
	free(unzip);
}
