/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the tensor tests share. Each test has a region of its own, which must end up empty. */
#ifndef TESTS_TENSOR_FIXTURE_H
#define TESTS_TENSOR_FIXTURE_H

#include <criterion/criterion.h>
#include <string.h>

#include "support/support.h"

#define SUITE(name) TestSuite(name, .init = open_region, .fini = close_region)

/* A shape and its rank, as two arguments. */
#define SHAPE(...) (int64_t[]){ __VA_ARGS__ }, sizeof((int64_t[]){ __VA_ARGS__ }) / sizeof(int64_t)

extern cow_region *region;

void open_region(void);
void close_region(void);

/* Somewhere for a new handle, which is released when the test ends. */
cow_buf **slot(void);

/* An int32 tensor of 0, 1, 2 and so on, released when the test ends. */
cow_buf *iota(const int64_t *shape, int ndim);
struct cow_layout layout_of(const cow_buf *tensor);
/* Element @index of an int32 tensor, counting in C order. */
int32_t element(const cow_buf *tensor, size_t index);
void expect_shape(const cow_buf *tensor, const int64_t *shape, int ndim);
void expect_elements(const cow_buf *tensor, const int64_t *values, size_t count);

/* Seeded: the same numbers under @limit in every run. */
int64_t draw(int64_t limit);

#endif
