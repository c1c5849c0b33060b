/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Joining, leaving, and noticing that others have left without a word. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/memory.h"
#include "region/internal.h"

/* Dead members whose holds one pass over the table drops. */
#define REAP_BATCH 256

static void introduce(struct cw_region *r)
{
	struct cw_member *member = &r->members[r->seat.entry];
	struct stat status;

	member->pid = getpid();
	member->pid_namespace = stat("/proc/self/ns/pid", &status) ? 0 : status.st_ino;
	prctl(PR_GET_NAME, member->command);
	cw_settle_in(r);
}

int cw_member_join(struct cw_region *r, struct cw_seat *seat)
{
	int err = cw_come_alive(r, seat);

	for (bool reaped = false; !err; reaped = true) {
		cw_lock(r);
		err = cw_table_need(r, CW_MEMBERS, 1, CW_LAST_RESORT);
		if (!err) {
			seat->entry = cw_table_take(r, CW_MEMBERS);
			r->members[seat->entry].stash = 0;
			r->members[seat->entry].pid = 0;
			r->members[seat->entry].joined_ms = cw_os_wall_ms();
			cw_release(&r->members[seat->entry].id, seat->id);
			CW_POINT("member.joined");
		}
		cw_unlock(r);
		if (!err || reaped)
			break;
		cw_reap(r);
		err = 0;
	}
	if (err) {
		cw_vacate(seat);
		if (cw_table_top(r, CW_MEMBERS) > CW_MEMBERS_MAX)
			err = cw_fail(EUSERS, "it has %d members, the limit", CW_MEMBERS_MAX);
		return cw_region_failed(r, err);
	}
	if (seat == &r->seat)
		introduce(r);
	return 0;
}

void cw_member_inherit(struct cw_region *r, const struct cw_seat *seat)
{
	r->seat = *seat;
	introduce(r);
}

static bool among(const struct cw_seat *seats, size_t count, uint64_t id)
{
	for (size_t i = 0; i < count; i++)
		if (seats[i].id == id)
			return true;
	return false;
}

/* Gives how many of the seats were still there. An entry goes last, or its holds would be lost. */
static unsigned evict(struct cw_region *r, const struct cw_seat *seats, size_t count)
{
	unsigned evicted = 0;
	uint64_t spared = 0;

	cw_lock(r);
	for (uint32_t hold = cw_table_top(r, CW_HOLDS); --hold;) {
		uint64_t owner = cw_load(&r->holds[hold].owner);

		if (owner == spared || (cw_owner_tag(owner) != CW_OWNER_MEMBER &&
					cw_owner_tag(owner) != CW_OWNER_SPARE))
			continue;
		if (among(seats, count, cw_owner_value(owner)))
			cw_hold_drop(r, hold);
		else
			spared = owner;
	}
	/* Giving memory back takes holds, so one who is leaving does it while still a member. */
	cw_leave(r);
	cw_lock(r);
	for (size_t i = 0; i < count; i++) {
		if (r->members[seats[i].entry].id != seats[i].id)
			continue;
		cw_store(&r->members[seats[i].entry].id, 0);
		CW_POINT("member.left");
		cw_table_put(r, CW_MEMBERS, seats[i].entry);
		evicted++;
	}
	cw_unlock(r);
	return evicted;
}

void cw_member_leave(struct cw_region *r, struct cw_seat *seat)
{
	evict(r, seat, 1);
	cw_vacate(seat);
}

void cw_reap(struct cw_region *r)
{
	cw_store(&r->reaped_ms, cw_os_wall_ms());
	for (uint32_t entry = 1; entry < cw_table_top(r, CW_MEMBERS);) {
		struct cw_seat dead[REAP_BATCH];
		int count = 0;

		for (; entry < cw_table_top(r, CW_MEMBERS) && count < REAP_BATCH; entry++) {
			/*
			 * Pairs with the release in cw_member_join(): the byte is locked by then.
			 */
			uint64_t id = cw_acquire(&r->members[entry].id);

			if (id && id != r->seat.id)
				dead[count++] = (struct cw_seat){ .id = id, .entry = entry };
		}
		count = cw_keep_dead(r, dead, count);
		if (count <= 0)
			continue;
		count = evict(r, dead, count);
		cw_add(&r->header->reaped, count);
		if (count)
			cw_log("region '%s': reaped %d dead members", r->name, count);
	}
}

void cw_reap_before(struct cw_region *r, size_t size)
{
	/* Asking after one member costs about what copying four pages does. */
	if (size / (16 * CW_PAGE) >= cw_table_top(r, CW_MEMBERS) ||
	    cw_load(&r->reaped_ms) != cw_os_wall_ms())
		cw_reap(r);
}
