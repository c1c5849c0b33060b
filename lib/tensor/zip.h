/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reading a zip archive whose members are stored or deflated, of any size. */
#ifndef CW_TENSOR_ZIP_H
#define CW_TENSOR_ZIP_H

#include "tensor/io.h"

struct cw_zip_member {
	char *name; /* with a 0 after its @name_size bytes */
	size_t name_size;
	uint64_t header_at, packed_size, size;
	uint32_t checksum;
	uint16_t method, flags;
};

struct cw_zip {
	struct cw_zip_member *members;
	size_t count;
	char *directory; /* has the names */
};

/* Whatever it returns, end with cw_zip_free(). */
int cw_zip_list(const struct cw_input *archive, struct cw_zip *out);
void cw_zip_free(struct cw_zip *zip);

/*
 * Give an input for @member's contents, which is read forwards only. Whatever it returns, end with
 * cw_unzip_close().
 */
int cw_unzip_open(const struct cw_input *archive, const struct cw_zip_member *member,
		  struct cw_input *out);
int cw_unzip_read(struct cw_unzip *unzip, uint64_t at, void *to, size_t size);
/* Read the rest, and check the sum of it all. */
int cw_unzip_finish(struct cw_unzip *unzip);
void cw_unzip_close(struct cw_unzip *unzip);

#endif
