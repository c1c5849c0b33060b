/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Asking a survey what it found. */
#include <stdlib.h>

#include "inspect/inspect.h"

const struct cow_survey_info *cow_survey_totals(const cow_survey *survey)
{
	return &survey->info;
}

const struct cow_member *cow_survey_member(const cow_survey *survey, size_t index)
{
	return index < survey->info.members ? &survey->members[index] : NULL;
}

const struct cow_object *cow_survey_object(const cow_survey *survey, size_t index)
{
	return index < survey->info.objects ? &survey->objects[index].object : NULL;
}

const struct cow_binding *cow_survey_binding(const cow_survey *survey, size_t index)
{
	return index < survey->info.names ? &survey->names[index].binding : NULL;
}

const struct cow_holder *cow_survey_holder(const cow_survey *survey,
					   const struct cow_object *object, size_t index)
{
	const struct cw_surveyed_object *entry = (const struct cw_surveyed_object *)object;

	return index < object->holders ? &survey->holders[entry->first_holder + index] : NULL;
}

int cw_survey_description(cow_survey *survey, const struct cow_object *object,
			  const struct cow_binding *binding, void *description, size_t *size,
			  size_t *buffer_size)
{
	uint32_t index = binding ? ((const struct cw_surveyed_name *)binding)->view :
				   ((const struct cw_surveyed_object *)object)->view;
	const struct cw_context *context = &survey->picture.contexts[index];
	struct cw_view_record view = { .size = object->size };

	if (index && (!cw_fetch_view(&survey->reader, context, &view) || view.target != object->id))
		return cw_unreadable(&survey->reader, index);
	*size = MIN(*size, view.description_size);
	*buffer_size = view.size;
	if (*size && !cw_fetch(&survey->reader, context, context->size - view.description_size,
			       *size, description))
		return cw_unreadable(&survey->reader, index);
	return 0;
}

int cow_survey_changes(cow_survey *survey, const struct cow_object *object,
		       int (*each)(size_t offset, size_t size, void *arg), void *arg)
{
	struct cw_version *version;
	int err;

	if (!survey || !object || !each)
		return cw_fail(EINVAL, "list a snapshot's changes: an argument is NULL");
	if (object->kind != COW_OBJECT_SNAPSHOT)
		return 0;
	err = cw_fetch_version(&survey->reader, &survey->picture.contexts[object->id], object->id,
			       &version);
	if (err)
		return err;
	if (version->pages * CW_PAGE != object->size)
		err = cw_unreadable(&survey->reader, object->id);
	for (uint32_t i = 0; i < version->run_count && !err; i++)
		err = each(version->runs[i].page * CW_PAGE, version->runs[i].pages * CW_PAGE, arg);
	free(version);
	return err;
}

static enum cow_extent_use use_of(const cow_survey *survey, uint32_t index)
{
	const struct cw_context *context = &survey->picture.contexts[index];
	const struct cw_surveyed_object *entry;

	if (cw_survey_spare(survey, index) || !survey->findings[index].hold ||
	    context->kind == CW_TRASH)
		return COW_EXTENT_SPARE;
	if (context->kind != CW_BUFFER || context->flags & CW_TWIN)
		return context->kind == CW_CHUNK ? COW_EXTENT_CHANGED : COW_EXTENT_RECORDS;
	entry = &survey->objects[survey->findings[index].entry - 1];
	return entry->object.holders > 1 || (entry->object.holders &&
					     survey->holders[entry->first_holder].count > 1) ?
		       COW_EXTENT_SHARED :
		       COW_EXTENT_EXCLUSIVE;
}

static const struct cow_object *buffer_of(const cow_survey *survey, uint32_t index)
{
	enum cw_kind kind = survey->picture.contexts[index].kind;
	uint32_t entry = survey->findings[index].entry;

	if (!entry || (kind != CW_BUFFER && kind != CW_CHUNK))
		return NULL;
	return kind == CW_CHUNK ? survey->objects[entry - 1].object.base :
				  &survey->objects[entry - 1].object;
}

int cow_survey_extents(const cow_survey *survey,
		       int (*each)(const struct cow_extent *extent, void *arg), void *arg)
{
	const struct cw_picture *picture;
	const uint64_t *start;
	int err = 0;

	if (!survey || !each)
		return cw_fail(EINVAL, "list a region's extents: an argument is NULL");
	picture = &survey->picture;
	start = survey->reader.r->layout.pool_offset;
	for (int pool = 0; pool < CW_POOLS; pool++)
		for (uint32_t block = 0; block < picture->top[CW_BLOCKS + pool] && !err; block++)
			if (picture->blocks[pool][block].backed)
				err = each(&(struct cow_extent){ COW_EXTENT_COMMITTED, pool,
								 block * CW_HUGE, CW_HUGE,
								 start[pool] + block * CW_HUGE },
					   arg);
	for (uint32_t index = 1; index < picture->top[CW_CONTEXTS] && !err; index++) {
		const struct cw_context *context = &picture->contexts[index];

		if (context->kind && context->kind != CW_SCOPE && context->kind != CW_PIN)
			err = each(&(struct cow_extent){ use_of(survey, index), context->pool,
							 context->offset - start[context->pool],
							 cw_footprint(context), context->offset,
							 buffer_of(survey, index) },
				   arg);
	}
	return err;
}
