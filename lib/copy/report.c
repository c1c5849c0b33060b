/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The result of a comparison, as text. */
#include <cowshm/copy.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "os/util.h"

struct message {
	char *text;
	size_t size, length;
};

__attribute__((format(printf, 2, 3))) static void add(struct message *to, const char *format, ...)
{
	size_t room = to->length < to->size ? to->size - to->length : 0;
	va_list args;

	va_start(args, format);
	to->length += vsnprintf(room ? to->text + to->length : NULL, room, format, args);
	va_end(args);
}

/* With as few digits as tell it from its neighbours in float64 if @wide, else in float32. */
static void add_real(struct message *to, double value, bool wide)
{
	char text[32];

	for (int digits = 6; digits <= 17; digits++) {
		snprintf(text, sizeof(text), "%.*g", digits, value);
		if (wide ? strtod(text, NULL) == value : strtof(text, NULL) == value)
			break;
	}
	add(to, "%s", isnan(value) ? "nan" : text);
}

static void add_value(struct message *to, const union cow_value *value, enum cow_dtype dtype)
{
	if (dtype == COW_BOOL) {
		add(to, "%s", value->u ? "true" : "false");
	} else if (dtype <= COW_INT64) {
		add(to, "%" PRId64, value->i);
	} else if (dtype <= COW_UINT64 || cow_dtype_kind(dtype) == 'p') {
		add(to, "%" PRIu64, value->u);
	} else if (dtype == COW_COMPLEX64 || dtype == COW_COMPLEX128) {
		add_real(to, value->c[0], dtype == COW_COMPLEX128);
		add(to, "%c", value->c[1] < 0 ? '-' : '+');
		add_real(to, fabs(value->c[1]), dtype == COW_COMPLEX128);
		add(to, "j");
	} else {
		add_real(to, value->f, dtype == COW_FLOAT64);
	}
}

static void add_indices(struct message *to, const struct cow_comparison *result, uint64_t index)
{
	int ndim = MIN(result->ndim, COW_MAX_DIMS);
	uint64_t indices[COW_MAX_DIMS];

	for (int i = ndim - 1; i >= 0; i--) {
		uint64_t extent = MAX(result->shape[i], 1);

		indices[i] = index % extent;
		index /= extent;
	}
	for (int i = 0; i < ndim; i++)
		add(to, "%s%" PRIu64, i ? ", " : "", indices[i]);
}

size_t cow_comparison_format(const struct cow_comparison *result, char *text, size_t size)
{
	struct message to = { .text = text, .size = text ? size : 0 };

	if (!result)
		add(&to, "no comparison");
	else if (!result->failures)
		add(&to, "all %" PRIu64 " elements are within %g", result->count,
		    result->tolerance);
	else
		add(&to, "%" PRIu64 " of %" PRIu64 " elements differ by more than %g",
		    result->failures, result->count, result->tolerance);
	for (int i = 0; result && i < MIN(result->nworst, COW_COMPARE_WORST); i++) {
		const struct cow_mismatch *pair = &result->worst[i];

		add(&to, "\n  [");
		add_indices(&to, result, pair->index);
		add(&to, "]: ");
		add_value(&to, &pair->a, result->dtype);
		add(&to, " vs ");
		add_value(&to, &pair->b, result->dtype);
		add(&to, ", error %g", pair->error);
	}
	return to.length;
}
