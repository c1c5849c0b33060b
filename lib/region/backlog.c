/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Which items a topic keeps. This is the region's business because reaping a subscriber has to free
 * what only it wanted, whether or not anybody else is using the topic.
 *
 * A topic has one hold on each item, in a ring. An item is wanted while it is in the history, or at
 * or past a subscriber's cursor; for a dropping subscriber, only the last of those, up to its
 * depth. Whoever makes an item unwanted, by publishing, receiving or leaving, passes a barrier and
 * then looks at all users, so the last of several sees that it is. A compare-and-swap of the hold's
 * owner picks the one who drops it. If that one dies first, its reaper looks again.
 *
 * Nobody waits for a subscriber that is reading. It counts a hold of its own first, and then checks
 * that the topic still has the item, as the lookup of a name does. An owner names its position, so
 * a slot or a hold entry that has been reused is never mistaken.
 *
 * A new subscriber shows itself, and then reads where the topic ends. One who has not seen it knew
 * of no later end, and so drops nothing that it has been promised. tests/model/topic.pml is a model
 * of this.
 */
#include "region/backlog.h"

#include "region/internal.h"

static uint32_t slots_for(uint32_t capacity)
{
	return capacity > 1 ? 2U << (31 - __builtin_clz(capacity - 1)) : 1;
}

size_t cw_topic_size(uint32_t capacity)
{
	return sizeof(struct cw_topic) + slots_for(capacity) * sizeof(struct cw_topic_slot);
}

bool cw_backlog_find(struct cw_region *r, uint32_t context, struct cw_backlog *backlog)
{
	struct cw_context found;

	cw_guess_begin();
	found = r->contexts[context];
	cw_guess_end();
	if (found.kind != CW_TOPIC || found.size < sizeof(struct cw_topic) ||
	    !cw_context_in_bounds(r, &found))
		return false;
	*backlog = (struct cw_backlog){ r, cw_bytes(r, &found), context };
	backlog->capacity = backlog->topic->capacity;
	if (!backlog->capacity || backlog->capacity > COW_TOPIC_MAX)
		return false;
	backlog->slots = slots_for(backlog->capacity);
	return cw_topic_size(backlog->capacity) == found.size;
}

/* Each is read before the tail, which only rises. */
bool cw_backlog_sound(const struct cw_backlog *backlog)
{
	const struct cw_topic *topic = backlog->topic;
	uint64_t last = cw_acquire(&topic->oldest), tail;

	for (uint32_t slot = 0; slot < backlog->slots; slot++)
		last = MAX(cw_acquire(&topic->slots[slot].turn), last);
	for (const struct cw_topic_user *user = topic->users; user < cw_users_end(backlog); user++)
		if (cw_acquire(&user->cursor) > last)
			last = cw_acquire(&user->cursor);
	tail = cw_acquire(&topic->tail);
	return tail < INT64_MAX && last <= tail + 1 &&
	       (!tail || cw_backlog_published(backlog, tail - 1)) &&
	       cw_load(&topic->history) <= backlog->capacity &&
	       cw_load(&topic->top) <= CW_TOPIC_USERS;
}

static bool still_has(const struct cw_backlog *backlog, uint64_t position, uint32_t hold)
{
	return cw_acquire(&backlog->r->holds[hold].owner) == cw_backlog_owner(backlog, position);
}

uint32_t cw_backlog_hold(const struct cw_backlog *backlog, uint64_t position)
{
	uint32_t hold = cw_acquire(&cw_backlog_slot(backlog, position)->hold);

	return hold < cw_table_top(backlog->r, CW_HOLDS) && still_has(backlog, position, hold) ?
		       hold :
		       0;
}

bool cw_backlog_take(const struct cw_backlog *backlog, uint64_t position, uint32_t hold)
{
	struct cw_region *r = backlog->r;
	uint64_t owner = cw_backlog_owner(backlog, position);

	if (!cw_cas(&r->holds[hold].owner, &owner, cw_self(r)))
		return false;
	CW_POINT("topic.taken");
	/* As the only holder's, it is written, sent and released the quick way. */
	cw_cas(&cw_held(r, hold)->count, &(uint32_t){ CW_NAMED | 1 }, 1);
	return true;
}

int cw_backlog_share(const struct cw_backlog *backlog, uint64_t position, uint32_t hold,
		     uint32_t *out)
{
	struct cw_region *r = backlog->r;
	int err = cw_section_begin(r);

	if (err)
		return err;
	err = still_has(backlog, position, hold) ?
		      cw_hold_named(r, cw_acquire(&r->holds[hold].context), out) :
		      -ESTALE;
	cw_section_end(r);
	CW_POINT("topic.shared");
	if (still_has(backlog, position, hold))
		return err == -ESTALE ? cw_fail(EUCLEAN, "damaged: an item is not its own") : err;
	if (!err)
		cw_drop(r, *out);
	return -ESTALE;
}

/*
 * The first position that anybody but @except wants, given that the topic has got as far as @end.
 * Any that is not above @floor will do.
 */
static uint64_t first_wanted(const struct cw_backlog *backlog, uint64_t end, uint64_t floor,
			     const struct cw_topic_user *except)
{
	const struct cw_topic_user *user = backlog->topic->users, *last = cw_users_end(backlog);
	uint64_t first = cw_last_from(end, cw_load(&backlog->topic->history));

	for (; user < last && first > floor; user++) {
		uint64_t state = cw_acquire(&user->state), cursor;

		if (user == except || !cw_subscribed(state))
			continue;
		cursor = cw_acquire(&user->cursor);
		if (cw_use_of(state) == CW_DROPPING)
			cursor = MAX(cursor, cw_last_from(end, cw_load(&user->depth)));
		first = MIN(first, cursor);
	}
	return first;
}

bool cw_backlog_wanted(const struct cw_backlog *backlog, uint64_t position,
		       const struct cw_topic_user *user)
{
	return first_wanted(backlog, position + 1, position, user) <= position;
}

void cw_backlog_trim(const struct cw_backlog *backlog,
		     void (*drop)(const struct cw_backlog *backlog, uint64_t position,
				  uint32_t hold, void *arg),
		     void *arg)
{
	uint64_t from = cw_acquire(&backlog->topic->oldest), end = cw_backlog_end(backlog), to;

	/* A publisher empties a slot before it reuses it. */
	from = MAX(from, cw_last_from(end, backlog->slots));
	to = first_wanted(backlog, end, from, NULL);
	if (to <= from)
		return;
	for (; from < to; from++) {
		uint32_t hold = cw_backlog_hold(backlog, from);

		if (hold)
			drop(backlog, from, hold, arg);
	}
	cw_release(&backlog->topic->oldest, to);
	CW_POINT("topic.trimmed");
}

/* It does what the publisher is about to, so it needs neither its lock nor its death. */
void cw_backlog_mend(const struct cw_backlog *backlog)
{
	uint64_t tail = cw_acquire(&backlog->topic->tail);
	uint64_t *turn = &cw_backlog_slot(backlog, tail)->turn, seen = cw_acquire(turn);

	if (seen > tail || !cw_backlog_hold(backlog, tail))
		return;
	cw_cas(turn, &seen, tail + 1);
	CW_POINT("topic.mended");
	cw_event_signal(backlog->r, &backlog->topic->item);
}

struct cw_topic_user *cw_user_claim(const struct cw_backlog *backlog)
{
	struct cw_topic *topic = backlog->topic;

	for (uint32_t index = 0; index < CW_TOPIC_USERS; index++) {
		struct cw_topic_user *user = &topic->users[index];
		uint32_t top = cw_load(&topic->top);

		if (cw_load(&user->state))
			continue;
		/* First, so that a reaper finds the entry. */
		while (top <= index && !cw_cas(&topic->top, &top, index + 1))
			;
		if (cw_cas(&user->state, &(uint64_t){ 0 }, backlog->r->self.id << CW_USE_BITS)) {
			CW_POINT("topic.claimed");
			return user;
		}
	}
	return NULL;
}

void cw_user_begin(const struct cw_backlog *backlog, struct cw_topic_user *user, enum cw_use use)
{
	(void)cw_swap(&user->state, backlog->r->self.id << CW_USE_BITS | use);
	CW_POINT("topic.joined");
	cw_add(&backlog->topic->changes, 1);
}

void cw_user_end(const struct cw_backlog *backlog, struct cw_topic_user *user, uint64_t state,
		 bool finished)
{
	struct cw_topic *topic = backlog->topic;
	uint64_t opened = cw_acquire(&topic->opened), noted = cw_acquire(&topic->cut_short);

	/* While the entry is there no stream has ended, so a late caller blames no later one. */
	if (!finished && cw_use_of(state) == CW_PUBLISHING && cw_acquire(&user->state) == state) {
		while (noted < opened && !cw_cas(&topic->cut_short, &noted, opened))
			;
		CW_POINT("topic.cut_short");
	}
	cw_cas(&user->state, &state, 0);
	CW_POINT("topic.left");
	cw_add(&topic->changes, 1);
	cw_event_signal(backlog->r,
			cw_use_of(state) == CW_PUBLISHING ? &topic->item : &topic->room);
}

static void seize(const struct cw_backlog *backlog, uint64_t position, uint32_t hold, void *unused)
{
	(void)unused;
	cw_hold_seize(backlog->r, hold, cw_backlog_owner(backlog, position));
}

void cw_backlog_reap(struct cw_region *r, uint32_t context, uint64_t id)
{
	struct cw_backlog backlog;

	if (!cw_backlog_find(r, context, &backlog))
		return;
	cw_backlog_mend(&backlog);
	for (struct cw_topic_user *user = backlog.topic->users; user < cw_users_end(&backlog);
	     user++) {
		uint64_t state = cw_acquire(&user->state);

		if (cw_user_member(state) == id)
			cw_user_end(&backlog, user, state, false);
	}
	/* It may have died between freeing an entry and saying so. */
	cw_add(&backlog.topic->changes, 1);
	cw_backlog_trim(&backlog, seize, NULL);
}
