/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "tensor/fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

cow_region *region;

static cow_buf *kept[4096];
static size_t kept_count;

void expect_result(int result, int wanted, const char *words, const char *call, int line)
{
	/* A passing assertion is a message to the runner, which is slow in a loop. */
	if (result != wanted || !strstr(cow_last_error(), words))
		cr_assert_fail("line %d: %s gave %d, not %d: %s", line, call, result, wanted,
			       cow_last_error());
}

void open_region(void)
{
	unsetenv("COWSHM_REGION");
	OK(cow_region_open(NULL, 0, 0, &region));
}

uint64_t figure(enum cow_stat which)
{
	uint64_t value = 0;

	OK(cow_region_stat(region, which, &value));
	return value;
}

void close_region(void)
{
	uint64_t used = 1;

	while (kept_count)
		cow_release(kept[--kept_count]);
	if (cow_region_check(region) || cow_region_stat(region, COW_STAT_USED, &used) || used)
		cr_expect_fail("%zu bytes are left in use: %s", (size_t)used, cow_last_error());
	cow_region_close(region);
}

cow_buf **slot(void)
{
	if (kept_count == sizeof(kept) / sizeof(void *))
		abort();
	return &kept[kept_count++];
}

void *writable(cow_buf *buf)
{
	void *data = NULL;

	OK(cow_mutable_data(buf, &data));
	return data;
}

cow_buf *iota(const int64_t *shape, int ndim)
{
	cow_buf **tensor = slot();
	int32_t *data;

	OK(cow_tensor_alloc(region, COW_INT32, shape, ndim, 0, tensor));
	data = writable(*tensor);
	for (size_t i = 0; i < cow_size(*tensor) / sizeof(*data); i++)
		data[i] = i;
	return *tensor;
}

struct cow_layout layout_of(const cow_buf *tensor)
{
	struct cow_layout layout = { 0 };

	OK(cow_tensor_layout(tensor, &layout));
	return layout;
}

int32_t element(const cow_buf *tensor, size_t index)
{
	struct cow_layout layout = layout_of(tensor);
	const int32_t *at = cow_tensor_data(tensor);

	for (int i = layout.ndim - 1; i >= 0; i--) {
		at += (int64_t)(index % layout.shape[i]) * layout.strides[i];
		index /= layout.shape[i];
	}
	return *at;
}

void expect_shape(const cow_buf *tensor, const int64_t *shape, int ndim)
{
	struct cow_layout layout = layout_of(tensor);

	cr_assert_eq(layout.ndim, ndim);
	cr_assert_arr_eq(layout.shape, shape, ndim * sizeof(*shape));
}

void expect_elements(const cow_buf *tensor, const int64_t *values, size_t count)
{
	struct cow_layout layout = layout_of(tensor);

	cr_assert_eq(cow_layout_count(&layout), count);
	for (size_t i = 0; i < count; i++)
		cr_assert_eq(element(tensor, i), values[i], "element %zu is %d", i,
			     element(tensor, i));
}

void in_child(bool (*work)(void *arg), void *arg)
{
	pid_t pid = fork();
	int status = -1;

	if (!pid)
		_exit(!work(arg));
	cr_assert_eq(waitpid(pid, &status, 0), pid);
	cr_assert_eq(status, 0);
}

int64_t draw(int64_t limit)
{
	static unsigned short seed[3] = { 1, 2, 3 };

	return nrand48(seed) % limit;
}
