/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* NumPy's .npy format, versions 1 to 3, and .npz, which is a zip archive of such files. */
#ifndef CW_TENSOR_NPY_H
#define CW_TENSOR_NPY_H

#include "tensor/io.h"

#define CW_NPY_MAGIC "\x93NUMPY"

/* Parse the Python dictionary in @text, which has @size bytes and a 0 after them. */
int cw_npy_parse(const char *text, size_t size, struct cw_file_tensor *out);

/* Read the header, and check that the data is there. As for NumPy, anything may follow that. */
int cw_npy_read_header(const struct cw_input *input, struct cw_file_tensor *out);

/* NumPy's letter for the kind of @dtype, or 0 if it has no such type. */
char cw_npy_kind(enum cow_dtype dtype);

int cw_npy_load(cow_region *region, const struct cw_input *input, struct cw_job *job,
		cow_buf **out);
int cw_npz_load(cow_region *region, const struct cw_input *input, struct cw_job *job,
		cow_buf **out);
int cw_npy_write(struct cw_output *output, const void *data, const struct cow_layout *layout,
		 struct cw_job *job);

#endif
