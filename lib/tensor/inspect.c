/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Describing what a survey found. */
#include "inspect/inspect.h"
#include "tensor/tensor.h"

int cow_survey_describe(cow_survey *survey, const struct cow_object *object,
			const struct cow_binding *binding, struct cow_summary *out)
{
	/* All of a tensor's description, and enough of any other. */
	char bytes[sizeof(struct cw_description_head) + sizeof(struct cw_stored_layout) +
		   2 * sizeof(out->layout.shape)] __attribute__((aligned(8)));
	size_t size = sizeof(bytes), buffer_size;
	struct cow_summary summary;
	struct cw_parsed description;
	int error;

	if (!survey || !object || !out)
		return cw_null("describe an object: an argument");
	error = cw_survey_description(survey, object, binding, bytes, &size, &buffer_size);
	if (error)
		return error;
	description = cw_parsed(bytes, size, buffer_size);
	summary =
		(struct cow_summary){ description.head.kind, buffer_size, description.head.count };
	if (description.head.kind == COW_KIND_TENSOR)
		error = cw_layout_load(&description, sizeof(description.head), &summary.layout);
	if (!error)
		*out = summary;
	return error;
}
