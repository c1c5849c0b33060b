/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Looking at a region without joining it, holding anything or taking a lock.
 *
 * A survey copies the region's tables, and works out from the copy which objects there are, and who
 * holds each. A peek reads what one name holds. Either may meet a change half made, or a damaged
 * file, so every index is checked before it is followed. Nothing here is in shared memory.
 */
#ifndef CW_INSPECT_INSPECT_H
#define CW_INSPECT_INSPECT_H

#include "region/reader.h"
#include "share/share.h"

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
/* A copy of a context, or of none if @index is out of range. */
struct cw_context cw_context_at(const struct cw_region *r, uint32_t index);
/* Copy bytes of a buffer, a version or a view that is part of the value of @name. */
int cw_read_value(struct cw_reader *reader, const char *name, uint32_t index, uint64_t offset,
		  size_t size, char *to);
/* The head of a CW_VIEW, if it agrees with the size of its context. */
bool cw_fetch_view(struct cw_reader *reader, const struct cw_context *context,
		   struct cw_view_record *view);
/* A copy of a CW_VERSION, to free, whose runs are in order and inside it. Else -EUCLEAN. */
int cw_fetch_version(struct cw_reader *reader, const struct cw_context *context, uint32_t index,
		     struct cw_version **out);

/*
 * Call @each with the description of what @name holds (@size 0 if it has none) and the buffer's
 * size, without holding anything, so also on a region opened with COW_INSPECT.
 */
int cw_name_peek(cow_region *region, const char *name,
		 int (*each)(const void *description, size_t size, size_t buffer_size, void *arg),
		 void *arg);

/* query.c */

/* Copy the start of a description. *@size is the room, and then what was copied. */
int cw_survey_description(cow_survey *survey, const struct cow_object *object,
			  const struct cow_binding *binding, void *description, size_t *size,
			  size_t *buffer_size);

#endif
