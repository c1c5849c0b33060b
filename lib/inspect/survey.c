/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Taking a survey: from holds, which say who owns a reference, to the objects and holders that
 * users know. The picture may be torn or damaged, so every index is checked before it is followed,
 * and every walk is bounded.
 */
#include "inspect/inspect.h"

#include <stdlib.h>
#include <string.h>

#include "os/bitmap.h"
#include "os/memory.h"

/* A busy region is surveyed again only while that is quick. */
#define STILL_TRIES 10
#define STILL_NS 50000000

static enum cw_kind kind_at(const cow_survey *s, uint64_t context)
{
	return context && context < s->picture.top[CW_CONTEXTS] ?
		       s->picture.contexts[context].kind :
		       CW_FREE;
}

/* A queue's context without bytes stands for one of its roles. */
static bool is_object(const struct cw_context *context)
{
	return (context->kind == CW_BUFFER && !(context->flags & CW_TWIN)) ||
	       context->kind == CW_VERSION || context->kind == CW_COUNTS ||
	       context->kind == CW_TOPIC || (context->kind == CW_QUEUE && context->size);
}

static bool has_object(const cow_survey *s, uint64_t context)
{
	return kind_at(s, context) && is_object(&s->picture.contexts[context]) &&
	       s->findings[context].entry;
}

static struct cw_surveyed_object *object_at(const cow_survey *s, uint64_t context)
{
	return has_object(s, context) ? &s->objects[s->findings[context].entry - 1] : NULL;
}

static struct cw_surveyed_name *name_at(const cow_survey *s, uint64_t context)
{
	if (kind_at(s, context) != CW_NAME || !s->findings[context].entry)
		return NULL;
	return &s->names[s->findings[context].entry - 1];
}

/* The context that owns a hold, or 0. */
static uint64_t parent_of(const struct cw_hold *hold)
{
	return cw_owner_tag(hold->owner) == CW_OWNER_CONTEXT ? cw_owner_value(hold->owner) : 0;
}

static int order(uintptr_t a, uintptr_t b)
{
	return (a > b) - (a < b);
}

static int by_id(const void *a, const void *b)
{
	return order(((const struct cow_member *)a)->id, ((const struct cow_member *)b)->id);
}

static int find_members(cow_survey *s)
{
	s->members = cw_os_calloc(s->picture.top[CW_MEMBERS], sizeof(*s->members));
	if (!s->members)
		return -ENOMEM;
	for (uint32_t entry = 1; entry < s->picture.top[CW_MEMBERS]; entry++) {
		struct cw_member *member = &s->picture.members[entry];

		if (!member->id)
			continue;
		/* Until it has a pid, the entry still describes its previous member. */
		member->command[member->pid ? sizeof(member->command) - 1 : 0] = '\0';
		s->members[s->info.members++] = (struct cow_member){
			.id = member->id,
			.joined = member->joined_ms / 1000,
			.pid_namespace = member->pid_namespace,
			.pid = member->pid & INT_MAX,
			.alive = cw_member_alive(s->reader.r, member->id),
			.has_lock = member->id == s->picture.locker,
			.command = member->command,
			.unmerged = member->unmerged / CW_UNMERGED_REASONS * CW_PAGE,
			.unmerged_why = (int)(member->unmerged % CW_UNMERGED_REASONS),
		};
	}
	qsort(s->members, s->info.members, sizeof(*s->members), by_id);
	for (size_t i = 0; i < s->info.members; i++)
		s->members[i].index = i;
	return 0;
}

/* Description a hold on each context, and forget the contexts that are out of bounds. */
static int find_holds(cow_survey *s)
{
	s->findings = cw_os_calloc(s->picture.top[CW_CONTEXTS], sizeof(*s->findings));
	if (!s->findings)
		return -ENOMEM;
	for (uint32_t index = 1; index < s->picture.top[CW_CONTEXTS]; index++) {
		struct cw_context *context = &s->picture.contexts[index], range = *context;

		if (context->kind == CW_PIN)
			range = (struct cw_context){ .offset = context->offset,
						     .pages = context->pages,
						     .pool = context->pool };
		if (context->kind && context->kind != CW_SCOPE &&
		    (context->kind >= CW_KINDS || !cw_context_in_bounds(s->reader.r, &range))) {
			context->kind = CW_FREE;
			s->info.damaged++;
		}
	}
	for (uint32_t index = 1; index < s->picture.top[CW_HOLDS]; index++) {
		struct cw_hold *hold = &s->picture.holds[index];

		if (cw_owner_tag(hold->owner) == CW_OWNER_DROPPED)
			hold->owner = 0;
		if (hold->owner && !kind_at(s, hold->context)) {
			hold->owner = 0;
			s->info.damaged++;
		}
		if (hold->owner && (!s->findings[hold->context].hold ||
				    cw_owner_tag(hold->owner) != CW_OWNER_MEMBER))
			s->findings[hold->context].hold = index;
	}
	return 0;
}

static void add_object(cow_survey *s, uint32_t index)
{
	static const enum cow_object_kind kinds[CW_KINDS] = { [CW_BUFFER] = COW_OBJECT_BUFFER,
							      [CW_VERSION] = COW_OBJECT_SNAPSHOT,
							      [CW_QUEUE] = COW_OBJECT_QUEUE,
							      [CW_COUNTS] = COW_OBJECT_COUNTS,
							      [CW_TOPIC] = COW_OBJECT_TOPIC };
	const struct cw_context *context = &s->picture.contexts[index];

	s->objects[s->info.objects].object = (struct cow_object){
		.id = index,
		.kind = kinds[context->kind],
		.flags = cw_flags_of(context) | (context->flags & CW_HOLEY ? COW_SPARSE : 0),
		.filling = context->flags & CW_FILLING,
		.born = context->born,
		.size = context->size,
		.memory = cw_footprint(context),
		.offset = context->offset,
	};
	s->findings[index].entry = ++s->info.objects;
}

static void add_name(cow_survey *s, uint32_t index, char **text)
{
	uint64_t room[(sizeof(struct cw_name) + COW_NAME_MAX + 1) / sizeof(uint64_t)];
	struct cw_name *record = (struct cw_name *)room;

	if (!cw_fetch_name(&s->reader, &s->picture.contexts[index], record)) {
		s->info.damaged++;
		return;
	}
	s->names[s->info.names].binding =
		(struct cow_binding){ *text, record->version, record->size };
	*text = stpcpy(*text, record->text) + 1;
	s->findings[index].entry = ++s->info.names;
}

static int find_contexts(cow_survey *s)
{
	const struct cw_context *contexts = s->picture.contexts;
	size_t objects = 0, names = 0, text_size = 0;
	char *text;

	for (uint32_t index = 1; index < s->picture.top[CW_CONTEXTS]; index++) {
		objects += is_object(&contexts[index]);
		names += contexts[index].kind == CW_NAME;
		s->info.twins +=
			contexts[index].kind == CW_BUFFER && contexts[index].flags & CW_TWIN;
		if (contexts[index].kind == CW_NAME)
			text_size += MIN(contexts[index].size, COW_NAME_MAX + 1);
	}
	if (!(s->objects = cw_os_calloc(objects, sizeof(*s->objects))) ||
	    !(s->names = cw_os_calloc(names, sizeof(*s->names))) ||
	    !(s->text = text = cw_os_calloc(text_size, 1)))
		return -ENOMEM;
	for (uint32_t index = 1; index < s->picture.top[CW_CONTEXTS]; index++) {
		uint32_t hold = s->findings[index].hold;
		struct cw_view_record view;

		if (!hold || cw_survey_spare(s, index))
			continue;
		if (is_object(&contexts[index]))
			add_object(s, index);
		else if (contexts[index].kind == CW_NAME &&
			 cw_owner_tag(s->picture.holds[hold].owner) == CW_OWNER_REGION)
			add_name(s, index, &text);
		else if (contexts[index].kind == CW_VIEW &&
			 cw_fetch_view(&s->reader, &contexts[index], &view))
			s->findings[index] = (struct cw_finding){ hold, view.target, view.size };
	}
	return 0;
}

/* Give a snapshot the size and base in its record. It is left empty if that makes no sense. */
static void resolve_snapshot(cow_survey *s, struct cow_object *object)
{
	const struct cw_surveyed_object *base = NULL;
	struct cw_version version;

	if (cw_fetch(&s->reader, &s->picture.contexts[object->id], 0, sizeof(version), &version) &&
	    kind_at(s, version.base) == CW_BUFFER)
		base = object_at(s, version.base);
	if (!base ||
	    ((uint64_t)version.base_page + version.pages) * CW_PAGE > base->object.memory) {
		object->size = 0;
		s->info.damaged++;
		return;
	}
	object->base = &base->object;
	object->size = version.pages * CW_PAGE;
	object->offset = base->object.offset + version.base_page * CW_PAGE;
}

static int find_locked(cow_survey *s)
{
	uint64_t *locked = NULL;

	for (uint32_t index = 1; index < s->picture.top[CW_CONTEXTS]; index++) {
		const struct cw_context *pin = &s->picture.contexts[index];

		if (pin->kind != CW_PIN)
			continue;
		if (!locked && !(locked = cw_os_calloc(s->reader.r->layout.size / CW_PAGE / 64 + 1,
						       sizeof(*locked))))
			return -ENOMEM;
		cw_bits_fill(locked, pin->offset / CW_PAGE, pin->offset / CW_PAGE + pin->pages,
			     true);
	}
	for (size_t i = 0; locked && i < s->info.objects; i++) {
		struct cow_object *object = &s->objects[i].object;
		size_t end = cw_div_up(object->offset + object->size, CW_PAGE);

		object->locked = cw_bits_find(locked, object->offset / CW_PAGE, end, true) < end;
	}
	free(locked);
	return 0;
}

/* Follow the holds that contexts own: names' values, views' targets and snapshots' chunks. */
static void link_contexts(cow_survey *s)
{
	for (uint32_t index = 1; index < s->picture.top[CW_HOLDS]; index++) {
		const struct cw_hold *hold = &s->picture.holds[index];
		uint64_t parent = parent_of(hold);
		struct cw_surveyed_name *name = name_at(s, parent);
		struct cw_surveyed_object *held;
		const struct cw_context *context;
		bool is_view;

		if (!kind_at(s, parent))
			continue;
		context = &s->picture.contexts[hold->context];
		is_view = context->kind == CW_VIEW;
		held = object_at(s, is_view ? s->findings[hold->context].entry : hold->context);
		if (name && held) {
			name->binding.object = &held->object;
			name->view = is_view ? hold->context : 0;
			held->object.name = name->binding.name;
		} else if (held && kind_at(s, parent) == CW_VIEW &&
			   s->findings[parent].entry == hold->context) {
			held->view = parent;
			held->unseen += held->object.size -
					MIN(held->object.size, s->findings[parent].size);
		} else if (context->kind == CW_CHUNK && (held = object_at(s, parent))) {
			held->object.memory += cw_footprint(context) / MAX(cw_count(context), 1);
			s->findings[hold->context].entry = s->findings[parent].entry;
		}
	}
}

/*
 * Who is behind a hold. A view is made for one name, ticket or item, or for one other view, so
 * there is one way up.
 */
static bool trace(const cow_survey *s, const struct cw_hold *hold, struct cow_holder *out)
{
	const struct cw_surveyed_object *object;
	const struct cw_surveyed_name *name;
	struct cow_member key;

	for (int depth = 0; kind_at(s, parent_of(hold)) == CW_VIEW; depth++) {
		uint32_t above = s->findings[parent_of(hold)].hold;

		if (!above || depth > CW_DESCRIPTION_DEPTH_MAX)
			return false;
		hold = &s->picture.holds[above];
	}
	*out = (struct cow_holder){ COW_HOLDER_TICKET, 1 };
	switch (cw_owner_tag(hold->owner)) {
	case CW_OWNER_TICKET:
		return true;
	case CW_OWNER_MEMBER:
		key.id = cw_owner_value(hold->owner);
		out->kind = COW_HOLDER_MEMBER;
		out->member = bsearch(&key, s->members, s->info.members, sizeof(key), by_id);
		return out->member;
	case CW_OWNER_ITEM:
		out->kind = COW_HOLDER_QUEUE;
		object = object_at(s, cw_low_context(hold->owner));
		break;
	case CW_OWNER_CONTEXT:
		name = name_at(s, parent_of(hold));
		out->kind = name ? COW_HOLDER_NAME : COW_HOLDER_SNAPSHOT;
		out->name = name ? name->binding.name : NULL;
		object = object_at(s, parent_of(hold));
		break;
	default:
		return false;
	}
	out->object = object ? &object->object : NULL;
	return out->object || out->name;
}

static int by_holder(const void *left, const void *right)
{
	const struct cow_holder *a = left, *b = right;

	if (a->kind != b->kind)
		return order(a->kind, b->kind);
	if (a->member)
		return order((uintptr_t)a->member, (uintptr_t)b->member);
	if (a->name)
		return order((uintptr_t)a->name, (uintptr_t)b->name);
	return order((uintptr_t)a->object, (uintptr_t)b->object);
}

static void merge_holders(struct cow_object *object, struct cow_holder *holders)
{
	uint32_t kept = 0;

	if (object->holders < 2)
		return;
	qsort(holders, object->holders, sizeof(*holders), by_holder);
	for (uint32_t i = 1; i < object->holders; i++) {
		if (by_holder(&holders[kept], &holders[i]))
			holders[++kept] = holders[i];
		else if (holders[i].kind == COW_HOLDER_TICKET ||
			 holders[i].kind == COW_HOLDER_QUEUE)
			holders[kept].count++;
	}
	object->holders = kept + 1;
}

static int find_holders(cow_survey *s)
{
	const struct cw_hold *holds = s->picture.holds;
	uint32_t top = s->picture.top[CW_HOLDS], total = 0;
	struct cw_surveyed_object *held;

	for (uint32_t index = 1; index < top; index++)
		if (holds[index].owner && has_object(s, holds[index].context))
			object_at(s, holds[index].context)->first_holder++;
	for (size_t i = 0; i < s->info.objects; i++) {
		uint32_t count = s->objects[i].first_holder;

		s->objects[i].first_holder = total;
		total += count;
	}
	s->holders = cw_os_calloc(total, sizeof(*s->holders));
	if (!s->holders)
		return -ENOMEM;
	for (uint32_t index = 1; index < top; index++) {
		if (!holds[index].owner || !has_object(s, holds[index].context))
			continue;
		held = object_at(s, holds[index].context);
		held->object.holders += trace(
			s, &holds[index], &s->holders[held->first_holder + held->object.holders]);
	}
	for (size_t i = 0; i < s->info.objects; i++)
		merge_holders(&s->objects[i].object, &s->holders[s->objects[i].first_holder]);
	return 0;
}

/* Of what its holders see of an object, all but one copy is saved. */
static void weigh_sharing(cow_survey *s, const struct cw_surveyed_object *entry)
{
	const struct cow_object *object = &entry->object;
	uint64_t holders = 0, seen = 0;

	for (uint32_t i = 0; i < object->holders; i++) {
		const struct cow_holder *holder = &s->holders[entry->first_holder + i];
		const struct cow_object *above = holder->object;

		holders += holder->count;
		if (holder->kind == COW_HOLDER_SNAPSHOT)
			seen += above->size - MIN(above->memory, above->size);
		else
			seen += holder->count * object->size;
	}
	s->info.clones += MAX(holders, 1) - 1;
	s->info.saved += seen - MIN(seen, object->size + entry->unseen);
}

/* A name without a value was caught being published or removed. */
static void drop_unbound_names(cow_survey *s)
{
	size_t kept = 0;

	for (size_t i = 0; i < s->info.names; i++)
		if (s->names[i].binding.object)
			s->names[kept++] = s->names[i];
	s->info.damaged += s->info.names - kept;
	s->info.names = kept;
}

static int survey(cow_survey *s)
{
	int err = cw_reader_init(&s->reader, &s->region->core);

	if (err || (err = cw_picture_take(&s->reader, &s->picture)))
		return err;
	s->reader.cache = cw_os_calloc(CW_CACHED_PAGES, sizeof(*s->reader.cache));
	if (!s->reader.cache || find_holds(s) || find_contexts(s) || find_members(s))
		return cw_region_failed(s->reader.r, -ENOMEM);
	for (size_t i = 0; i < s->info.objects; i++)
		if (s->objects[i].object.kind == COW_OBJECT_SNAPSHOT)
			resolve_snapshot(s, &s->objects[i].object);
	s->info.still = cw_observed(s->reader.r, s->picture.token);
	link_contexts(s);
	if (find_locked(s) || find_holders(s))
		return cw_region_failed(s->reader.r, -ENOMEM);
	for (size_t i = 0; i < s->info.objects; i++)
		if (s->objects[i].object.kind <= COW_OBJECT_SNAPSHOT)
			weigh_sharing(s, &s->objects[i]);
	drop_unbound_names(s);
	/* What is torn cannot be told from what is damaged. */
	if (!s->info.still)
		s->info.damaged = 0;
	return 0;
}

int cow_survey_take(cow_region *region, cow_survey **out)
{
	uint64_t give_up = cw_os_now_ns() + STILL_NS;

	if (!region || !out)
		return cw_fail(EINVAL, "survey a region: an argument is NULL");
	for (int tries = 1;; tries++) {
		cow_survey *s = cw_os_calloc(1, sizeof(*s));
		int err;

		if (!s)
			return -ENOMEM;
		cw_region_retain(s->region = region);
		err = survey(s);
		if (!err && (s->info.still || tries == STILL_TRIES || cw_os_now_ns() >= give_up)) {
			*out = s;
			return 0;
		}
		cow_survey_free(s);
		if (err)
			return err;
	}
}

void cow_survey_free(cow_survey *survey)
{
	if (!survey)
		return;
	cw_picture_free(&survey->picture);
	free(survey->reader.cache);
	free(survey->findings);
	free(survey->members);
	free(survey->objects);
	free(survey->names);
	free(survey->holders);
	free(survey->text);
	cow_region_close(survey->region);
	free(survey);
}
