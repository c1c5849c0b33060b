/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the files of the tensor layer share. */
#ifndef CW_TENSOR_TENSOR_H
#define CW_TENSOR_TENSOR_H

#include <cowshm.h>

#include "os/error.h"
#include "share/description.h"
#include "tensor/format.h"

/* Put context before the detail of @error, which is passed on. */
#define cw_explain(error, format, ...) \
	(cw_set_error(format ": %s", ##__VA_ARGS__, cow_last_error()), (error))

#define cw_null(what) cw_fail(EINVAL, what " is NULL")

/* A description's bytes with the size of the buffer that they describe, from a handle or from a
 * name. */
struct cw_parsed {
	const char *bytes;
	size_t size;
	size_t buffer_size;
	struct cw_description_head
		head; /* COW_KIND_BYTES without a description, COW_KIND_UNKNOWN for a strange one */
};

struct cw_parsed cw_parsed(const void *description, size_t size, size_t buffer_size);
struct cw_parsed cw_parsed_of(const cow_buf *buf);

/* 0, or -EPROTOTYPE with a message that says what it is instead. */
int cw_expect_kind(const struct cw_parsed *parsed, enum cow_kind kind);

/* Room for "(a, b, ...)" with COW_MAX_DIMS numbers of any size. */
struct cw_shape_text {
	char text[COW_MAX_DIMS * 22 + 4];
};

/* The shape as Python writes a tuple. */
struct cw_shape_text cw_shape_text(const struct cow_layout *layout);

size_t cw_layout_bytes(const struct cow_layout *layout);
int cw_layout_check(const struct cow_layout *layout, size_t buffer_size);

/* Turn a negative *@axis into one counted from the first of @ndim, or give -EINVAL. */
int cw_resolve_axis(int *axis, int ndim);

/* Keep @count positions of @axis, all inside it: @start, @start + @step, and so on. */
void cw_layout_narrow(struct cow_layout *layout, int axis, int64_t start, int64_t count,
		      int64_t step);

size_t cw_stored_layout_size(int ndim);
void cw_layout_store(char *to, const struct cow_layout *layout);
int cw_layout_load(const struct cw_parsed *from, size_t at, struct cow_layout *out);

/* Copy or convert between two layouts of one shape, each over the start of its buffer. */
int cw_layout_copy(void *dst, const struct cow_layout *to, const void *src,
		   const struct cow_layout *from, double scale);

/* Describe @buf as a tensor with @count levels of offsets. Nothing is checked. */
int cw_tensor_set(cow_buf *buf, const struct cow_layout *layout, cow_buf *const *levels,
		  size_t count);

/* View @layout in @buf. With @ragged, @buf is a tensor whose offsets come along. */
int cw_tensor_view(cow_buf *buf, const struct cow_layout *layout, bool ragged, cow_buf **out);

/* The number of a bundle's labels, and the name and a view of the tensor that one stands for. */
int cw_labels_count(const cow_buf *bundle, size_t *out);
int cw_label_get(const cow_buf *bundle, size_t index, const char **name, cow_buf **out);

/* Allocate a buffer that holds a copy of @bytes. */
int cw_alloc_filled(cow_region *region, const void *bytes, size_t size, cow_buf **out);

/*
 * How a call that makes @buf ends: store it in *@out, or release it if @error, which is returned.
 */
int cw_hand_over(int error, cow_buf *buf, cow_buf **out);

/* Give @joined, the concatenation of @tensors along the first axis, their offsets end to end. */
int cw_ragged_join(cow_buf *joined, cow_buf *const *tensors, size_t count);

#endif
