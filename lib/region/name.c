/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Names. A name is a context with one child, its value. While a member holds it, it is a claim,
 * which ends with that hold; handing its hold to the region publishes it, in one store.
 *
 * Names change under the lock, and are looked up without it: the reader counts a hold on what seems
 * to be the value, and then makes sure that the name has not changed meanwhile. It never waits for
 * a publisher, wherever that is stopped. tests/model/lookup.pml is a model of this.
 */
#include <string.h>

#include "region/internal.h"

static const char *const kind_names[] = { "a buffer", "a queue", "a set of pending counts",
					  "a topic" };

struct cw_event *cw_name_event(struct cw_region *r, const char *name)
{
	return &r->header->published[cw_hash(name, strlen(name)) % CW_NAME_EVENTS];
}

/* Safe without the lock. */
static bool published(const struct cw_region *r, uint32_t context)
{
	uint32_t keeper = r->contexts[context].keeper;

	/* The acquire pairs with the release in assign(). */
	return context && keeper < cw_table_top(r, CW_HOLDS) &&
	       cw_acquire(&r->holds[keeper].owner) == cw_owner(CW_OWNER_REGION, 0);
}

static uint32_t find(struct cw_region *r, const char *name)
{
	return cw_name_find(r, name, &(uint64_t){ 0 });
}

static uint32_t value_of(const struct cw_region *r, uint32_t context)
{
	uint32_t child = published(r, context) ? cw_acquire(&r->contexts[context].children) : 0;

	if (!child || child >= cw_table_top(r, CW_HOLDS))
		return 0;
	context = cw_acquire(&r->holds[child].context);
	return context < cw_table_top(r, CW_CONTEXTS) ? context : 0;
}

uint32_t cw_name_value(struct cw_region *r, const char *name)
{
	return value_of(r, find(r, name));
}

uint64_t cw_name_version(struct cw_region *r, const char *name)
{
	struct cw_context context = r->contexts[find(r, name)];

	if (context.kind != CW_NAME || !cw_context_in_bounds(r, &context))
		return 0;
	return cw_acquire(&((const struct cw_name *)cw_bytes(r, &context))->version);
}

int cw_name_check(const struct cw_region *r, const char *name)
{
	if (!name || !*name)
		return cw_fail(EINVAL, "region '%s': a name cannot be empty", r->name);
	if (strnlen(name, COW_NAME_MAX + 1) > COW_NAME_MAX)
		return cw_fail(ENAMETOOLONG, "region '%s': a name has at most %d bytes", r->name,
			       COW_NAME_MAX);
	return 0;
}

static int check_kind(const struct cw_region *r, const char *name, uint32_t found,
		      enum cow_name_kind kind)
{
	if (found == kind)
		return 0;
	return cw_fail(EPROTOTYPE, "region '%s': '%s' is %s, not %s", r->name, name,
		       kind_names[found % CW_COUNT(kind_names)], kind_names[kind]);
}

int cw_name_missing(const struct cw_region *r, const char *name)
{
	return cw_fail(ENOENT, "region '%s': nothing is published as '%s'", r->name, name);
}

static int allocate_record(struct cw_region *r, const char *name, uint32_t *hold)
{
	struct cw_request request = { sizeof(struct cw_name) + strlen(name) + 1, CW_CHUNK };
	struct cw_name *record;
	int err = cw_allocate(r, &request, hold);

	if (err)
		return err;
	record = cw_bytes(r, cw_held(r, *hold));
	*record = (struct cw_name){ .hash = cw_hash(name, strlen(name)) };
	memcpy(record->text, name, strlen(name) + 1);
	return 0;
}

/* Locked: make a record the name. The claim that it replaces stays its holder's, as mere bytes. */
static uint32_t install(struct cw_region *r, uint32_t hold, uint32_t claim)
{
	uint32_t context = r->holds[hold].context;

	if (claim) {
		cw_store(&r->contexts[claim].kind, CW_CHUNK);
		CW_POINT("name.superseded");
		cw_name_unlink(r, claim);
	}
	cw_name_record(r, context)->version = r->header->version_floor;
	r->contexts[context].keeper = hold;
	CW_POINT("name.written");
	cw_release(&r->contexts[context].kind, CW_NAME);
	CW_POINT("name.claimed");
	cw_name_link(r, context);
	return context;
}

/*
 * Lock, with a hold entry at hand, and find the name or else claim it. With @over_claims, only a
 * published one counts. *@claim is the new hold, or 0. Unlocked on failure.
 */
static int enter_name(struct cw_region *r, const char *name, bool over_claims, uint32_t *context,
		      uint32_t *claim)
{
	int err = cw_name_check(r, name);

	*claim = 0;
	while (!err && !(err = cw_enter(r, 0, 1, CW_PAST_BUDGET))) {
		*context = find(r, name);
		if (over_claims ? published(r, *context) : *context) {
			if (*claim)
				cw_hold_drop(r, *claim);
			*claim = 0;
			return 0;
		}
		if (*claim) {
			*context = install(r, *claim, *context);
			return 0;
		}
		cw_unlock(r);
		err = allocate_record(r, name, claim);
	}
	if (*claim)
		cw_drop(r, *claim);
	return err;
}

/* Says of the name at @index that it has @version already, and still the value from before. */
static uint64_t replacement(uint32_t index, uint64_t version, uint32_t value)
{
	return (version << CW_CONTEXT_BITS | index) << CW_CONTEXT_BITS | value;
}

static void assign(struct cw_region *r, uint32_t index, const struct cw_binding *binding)
{
	const struct cw_context *context = &r->contexts[index];
	struct cw_name *record = cw_name_record(r, index);
	uint32_t old = value_of(r, index);

	cw_allow_lookups(r, binding->context);
	record->kind = binding->kind;
	cw_release(&r->header->replacing, replacement(index, record->version + 1, old));
	/* The version first: a death in between announces the old bytes anew, and hides nothing. */
	cw_release(&record->version, record->version + 1);
	CW_POINT("name.versioned");
	if (context->children)
		cw_hold_retarget(r, context->children, binding->context);
	else
		cw_hold_add(r, binding->context, cw_owner(CW_OWNER_CONTEXT, index));
	cw_release(&r->header->replacing, 0);
	record->size = binding->size;
	cw_release(&r->holds[context->keeper].owner, cw_owner(CW_OWNER_REGION, 0));
	CW_POINT("name.published");
}

int cw_name_bind(struct cw_region *r, const char *name, const struct cw_binding *binding)
{
	uint32_t context, claim;
	int err = enter_name(r, name, true, &context, &claim);

	if (err)
		return err;
	if (!claim) {
		err = check_kind(r, name, cw_name_record(r, context)->kind, binding->kind);
		if (!err && binding->exclusive)
			err = cw_fail(EEXIST, "region '%s': '%s' exists", r->name, name);
	}
	if (!err)
		assign(r, context, binding);
	cw_leave(r);
	cw_event_signal(r, cw_name_event(r, name));
	return err;
}

/* A name at one instant. */
struct reading {
	uint32_t context, value; /* 0 if it is not published */
	uint32_t kind;
	uint64_t version;
};

/* It needs neither the lock nor a section. */
static struct reading read_name(struct cw_region *r, const char *name)
{
	for (;;) {
		struct reading seen = { 0 };
		struct cw_context context;
		bool still = true;
		uint64_t token;

		seen.context = cw_name_find(r, name, &token);
		if (!seen.context)
			return seen;
		cw_guess_begin();
		context = r->contexts[seen.context];
		if (cw_context_in_bounds(r, &context)) {
			const struct cw_name *record = cw_bytes(r, &context);
			uint64_t replacing;

			seen.version = cw_acquire(&record->version);
			replacing = cw_acquire(&r->header->replacing);
			seen.value = value_of(r, seen.context);
			seen.kind = cw_acquire(&record->kind);
			still = cw_acquire(&record->version) == seen.version;
			if (seen.value)
				seen.version -= replacing ==
						replacement(seen.context, seen.version, seen.value);
		}
		cw_guess_end();
		if (still && cw_names_still(r, token))
			return seen;
	}
}

uint32_t cw_name_publication(struct cw_region *r, const char *name, uint64_t *version)
{
	struct reading seen = read_name(r, name);

	*version = seen.version;
	return seen.value;
}

static int judge(struct cw_region *r, const char *name, struct reading seen,
		 enum cow_name_kind kind, uint64_t version)
{
	int err = seen.value ? check_kind(r, name, seen.kind, kind) : -ENOENT;

	return err || seen.version > version ? err : -ENOENT;
}

bool cw_name_newer(struct cw_region *r, const char *name, uint64_t version)
{
	struct reading seen = read_name(r, name);

	return seen.value && (seen.kind != COW_NAME_BUFFER || seen.version > version);
}

static int get_locked(struct cw_region *r, const char *name, enum cow_name_kind kind,
		      uint64_t *version, uint32_t *hold)
{
	struct reading seen;
	int err = cw_enter(r, 0, 1, CW_PAST_BUDGET);

	if (err)
		return err;
	seen = read_name(r, name);
	err = judge(r, name, seen, kind, *version);
	if (!err) {
		/* Format 1 had no such flag. */
		cw_allow_lookups(r, seen.value);
		*hold = cw_hold_add(r, seen.value, cw_self(r));
		*version = seen.version;
	}
	cw_unlock(r);
	return err;
}

int cw_name_get(struct cw_region *r, const char *name, enum cow_name_kind kind, uint64_t *version,
		uint32_t *hold)
{
	struct reading seen, after;
	int err = cw_name_check(r, name);

	if (err)
		return err;
	for (seen = read_name(r, name); !(err = judge(r, name, seen, kind, *version));
	     seen = after) {
		if (!cw_section_try(r))
			return get_locked(r, name, kind, version, hold);
		err = cw_hold_named(r, seen.value, hold);
		after = read_name(r, name);
		cw_section_end(r);
		if (after.context != seen.context || after.version != seen.version ||
		    after.value != seen.value) {
			if (!err)
				cw_drop(r, *hold);
		} else if (err) {
			return get_locked(r, name, kind, version, hold);
		} else {
			*version = seen.version;
			return 0;
		}
	}
	return err;
}

int cw_name_claim(struct cw_region *r, const char *name, uint32_t *hold, uint64_t *claimer)
{
	for (bool reaped = false;; reaped = true) {
		uint32_t context;
		uint64_t owner;
		int err = enter_name(r, name, false, &context, hold);

		if (err)
			return err;
		owner = cw_load(&r->holds[r->contexts[context].keeper].owner);
		cw_unlock(r);
		if (*hold)
			return 0;
		if (cw_owner_tag(owner) == CW_OWNER_REGION)
			return -EEXIST;
		*claimer = cw_owner_value(owner);
		if (reaped || *claimer == r->self.id || (err = cw_member_state(r, *claimer)) > 0)
			return -EBUSY;
		if (err || (err = cw_reap(r, CW_PATIENTLY)))
			return cw_region_failed(r, err);
	}
}

int cw_name_remove(struct cw_region *r, const char *name)
{
	struct cw_header *header = r->header;
	uint32_t context;
	int err = cw_name_check(r, name);

	if (err)
		return err;
	err = cw_enter(r, 0, 0, CW_PAST_BUDGET);
	if (err)
		return err;
	context = find(r, name);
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
