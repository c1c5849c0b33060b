/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Names. A name is a context with one child, its value. While a member holds it, it is a claim,
 * which ends with that member; handing its hold to the region publishes it, in one store.
 */
#include <string.h>

#include "region/internal.h"

static const char *const kind_names[] = { "a buffer", "a queue", "a set of pending counts" };

struct cw_event *cw_name_event(struct cw_region *r, const char *name)
{
	return &r->header->published[cw_hash(name, strlen(name)) % CW_NAME_EVENTS];
}

/* Safe without the lock. */
static bool published(const struct cw_region *r, uint32_t context)
{
	uint32_t keeper = r->contexts[context].keeper;

	return context && keeper < cw_table_top(r, CW_HOLDS) &&
	       cw_load(&r->holds[keeper].owner) == cw_owner(CW_OWNER_REGION, 0);
}

uint32_t cw_name_value(struct cw_region *r, const char *name)
{
	uint32_t context = cw_name_find(r, name), child = r->contexts[context].children;

	if (!published(r, context) || child >= cw_table_top(r, CW_HOLDS))
		return 0;
	context = r->holds[child].context;
	return context < cw_table_top(r, CW_CONTEXTS) ? context : 0;
}

uint64_t cw_name_version(struct cw_region *r, const char *name)
{
	struct cw_context context = r->contexts[cw_name_find(r, name)];

	if (context.kind != CW_NAME || !cw_context_in_bounds(r, &context))
		return 0;
	return cw_acquire(&((const struct cw_name *)cw_bytes(r, &context))->version);
}

static int check_text(const struct cw_region *r, const char *name)
{
	if (!name || !*name)
		return cw_fail(EINVAL, "region '%s': a name cannot be empty", r->name);
	if (strnlen(name, COW_NAME_MAX + 1) > COW_NAME_MAX)
		return cw_fail(ENAMETOOLONG, "region '%s': a name has at most %d bytes", r->name,
			       COW_NAME_MAX);
	return 0;
}

static int check_kind(const struct cw_region *r, uint32_t context, enum cow_name_kind kind)
{
	const struct cw_name *record = cw_name_record(r, context);

	if (record->kind == kind)
		return 0;
	return cw_fail(EPROTOTYPE, "region '%s': '%s' is %s, not %s", r->name, record->text,
		       kind_names[record->kind], kind_names[kind]);
}

int cw_name_missing(const struct cw_region *r, const char *name)
{
	return cw_fail(ENOENT, "region '%s': nothing is published as '%s'", r->name, name);
}

/*
 * Lock, with a hold entry at hand, and find the name or else claim it. Unlocked on failure.
 * *@claimed says whether it is new.
 */
static int enter_name(struct cw_region *r, const char *name, uint32_t *context, bool *claimed)
{
	struct cw_request request = { .kind = CW_CHUNK };
	struct cw_name *record;
	uint32_t hold;
	int err = check_text(r, name);

	*claimed = false;
	if (err || (err = cw_enter(r, 0, 1, CW_PAST_BUDGET)))
		return err;
	*context = cw_name_find(r, name);
	if (*context)
		return 0;
	cw_unlock(r);

	request.size = sizeof(*record) + strlen(name) + 1;
	err = cw_allocate(r, &request, &hold);
	if (err)
		return err;
	record = cw_bytes(r, cw_held(r, hold));
	*record = (struct cw_name){ .hash = cw_hash(name, strlen(name)) };
	memcpy(record->text, name, strlen(name) + 1);
	err = cw_enter(r, 0, 1, CW_PAST_BUDGET);
	if (err) {
		cw_drop(r, hold);
		return err;
	}
	*context = cw_name_find(r, name);
	if (*context) {
		cw_hold_drop(r, hold);
		return 0;
	}
	*context = r->holds[hold].context;
	*claimed = true;
	record->version = r->header->version_floor;
	CW_POINT("name.written");
	cw_release(&r->contexts[*context].kind, CW_NAME);
	CW_POINT("name.claimed");
	cw_name_link(r, *context);
	return 0;
}

static void assign(struct cw_region *r, uint32_t index, const struct cw_binding *binding)
{
	const struct cw_context *context = &r->contexts[index];
	struct cw_name *record = cw_name_record(r, index);

	/* The version first: a death in between announces the old bytes anew, and hides nothing. */
	record->version++;
	record->kind = binding->kind;
	CW_POINT("name.versioned");
	if (context->children)
		cw_hold_retarget(r, context->children, binding->context);
	else
		cw_hold_adopt(r, index, binding->context);
	record->size = binding->size;
	cw_store(&r->holds[context->keeper].owner, cw_owner(CW_OWNER_REGION, 0));
	CW_POINT("name.published");
}

int cw_name_bind(struct cw_region *r, const char *name, const struct cw_binding *binding)
{
	uint32_t context;
	bool claimed;
	int err = enter_name(r, name, &context, &claimed);

	if (err)
		return err;
	if (published(r, context)) {
		err = check_kind(r, context, binding->kind);
		if (!err && binding->exclusive)
			err = cw_fail(EEXIST, "region '%s': '%s' exists", r->name, name);
	}
	if (!err)
		assign(r, context, binding);
	cw_leave(r);
	cw_event_signal(cw_name_event(r, name));
	return err;
}

int cw_name_get(struct cw_region *r, const char *name, enum cow_name_kind kind, uint64_t *version,
		uint32_t *hold)
{
	uint32_t context;
	int err = check_text(r, name);

	if (err || (err = cw_enter(r, 0, 1, CW_PAST_BUDGET)))
		return err;
	context = cw_name_find(r, name);
	err = published(r, context) ? check_kind(r, context, kind) : -ENOENT;
	if (!err && cw_name_record(r, context)->version <= *version)
		err = -ENOENT;
	if (!err) {
		*version = cw_name_record(r, context)->version;
		*hold = cw_hold_add(r, r->holds[r->contexts[context].children].context, cw_self(r));
	}
	cw_unlock(r);
	return err;
}

int cw_name_claim(struct cw_region *r, const char *name)
{
	for (bool reaped = false;; reaped = true) {
		uint32_t context;
		uint64_t owner;
		bool claimed;
		int err = enter_name(r, name, &context, &claimed);

		if (err)
			return err;
		owner = r->holds[r->contexts[context].keeper].owner;
		cw_unlock(r);
		if (claimed)
			return 0;
		if (cw_owner_tag(owner) == CW_OWNER_REGION)
			return -EEXIST;
		if (reaped || cw_member_alive(r, cw_owner_value(owner)))
			return -EBUSY;
		cw_reap(r);
	}
}

void cw_name_unclaim(struct cw_region *r, const char *name)
{
	uint32_t context;

	cw_lock(r);
	context = cw_name_find(r, name);
	if (context && r->holds[r->contexts[context].keeper].owner == cw_self(r))
		cw_hold_drop(r, r->contexts[context].keeper);
	cw_leave(r);
}

int cw_name_remove(struct cw_region *r, const char *name)
{
	struct cw_header *header = r->header;
	uint32_t context;
	int err = check_text(r, name);

	if (err)
		return err;
	cw_lock(r);
	context = cw_name_find(r, name);
	if (published(r, context)) {
		header->version_floor =
			MAX(header->version_floor, cw_name_record(r, context)->version);
		CW_POINT("name.retired");
		cw_hold_drop(r, r->contexts[context].keeper);
	} else {
		err = cw_name_missing(r, name);
	}
	cw_leave(r);
	return err;
}

/* A copy of the name at @index, which may be changing: the hash vouches for it. */
static bool copy_name(const struct cw_region *r, uint32_t index, struct cw_name *record)
{
	struct cw_context context = r->contexts[index];
	size_t length = context.size - sizeof(*record) - 1;

	if (context.kind != CW_NAME || length > COW_NAME_MAX || !published(r, index) ||
	    !cw_context_in_bounds(r, &context))
		return false;
	memcpy(record, cw_bytes(r, &context), context.size);
	return !record->text[length] && record->hash == cw_hash(record->text, length) &&
	       record->kind < CW_COUNT(kind_names);
}

int cw_name_list(struct cw_region *r, int (*each)(const struct cow_name_info *info, void *arg),
		 void *arg)
{
	uint64_t room[(sizeof(struct cw_name) + COW_NAME_MAX + 1) / sizeof(uint64_t)];
	struct cw_name *record = (struct cw_name *)room;
	int err = 0;

	for (uint32_t index = 1; !err && index < cw_table_top(r, CW_CONTEXTS); index++) {
		uint64_t token;
		bool good;

		if (cw_load(&r->contexts[index].kind) != CW_NAME)
			continue;
		token = cw_observe(r);
		good = copy_name(r, index, record);
		cw_observed(r, token);
		if (good)
			err = each(&(struct cow_name_info){ .name = record->text,
							    .kind = record->kind,
							    .version = record->version,
							    .size = record->size },
				   arg);
	}
	return err;
}
