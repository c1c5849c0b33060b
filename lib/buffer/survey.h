/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A survey: what an inspector makes of a picture of the tables. Nothing here is shared. */
#ifndef CW_BUFFER_SURVEY_H
#define CW_BUFFER_SURVEY_H

#include "buffer/mapping.h"
#include "region/inspect.h"

struct cw_surveyed_object {
	struct cow_object object;
	uint32_t first_holder;
	uint32_t view;	 /* one that describes it, or 0 */
	uint64_t unseen; /* bytes that the views on it leave out, added up */
};

struct cw_surveyed_name {
	struct cow_binding binding;
	uint32_t view; /* that the name holds, or 0 */
};

/* What is known of each context. */
struct cw_finding {
	uint32_t hold; /* one on it, and not a member's if there is a choice; 0 if it is dead */
	/*
	 * 1 + its index among the objects or the names. Of a chunk, that of a snapshot which has
	 * it. Of a view, its target.
	 */
	uint32_t entry;
	uint64_t size; /* of what a view shows */
};

struct cow_survey {
	cow_region *region;
	struct cw_reader reader;
	struct cw_picture picture;
	struct cow_survey_info info;
	struct cw_finding *findings;
	struct cow_member *members;
	struct cw_surveyed_object *objects;
	struct cw_surveyed_name *names;
	struct cow_holder *holders;
	char *text;
};

/* Whether the one hold on a context of the picture is a spare. */
static inline bool cw_survey_spare(const cow_survey *survey, uint32_t context)
{
	uint32_t hold = survey->findings[context].hold;

	return hold && cw_owner_tag(survey->picture.holds[hold].owner) == CW_OWNER_SPARE;
}

/* peek.c: @context is a private copy. */

int cw_unreadable(const struct cw_reader *reader, uint32_t index);
/* The head of a CW_VIEW, if it agrees with the size of its context. */
bool cw_fetch_view(struct cw_reader *reader, const struct cw_context *context,
		   struct cw_view_record *view);
/* A copy of a CW_VERSION, to free, whose runs are in order and inside it. Else -EUCLEAN. */
int cw_fetch_version(struct cw_reader *reader, const struct cw_context *context, uint32_t index,
		     struct cw_version **out);

/* inspect.c */

/* Copy the start of a description. *@size is the room, and then what was copied. */
int cw_survey_description(cow_survey *survey, const struct cow_object *object,
			  const struct cow_binding *binding, void *description, size_t *size,
			  size_t *buffer_size);

#endif
