/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Joining, leaving, and noticing that others have left without a word.
 *
 * A member is an entry in the member table, and the holds that name its id. Nobody is told of a
 * death: whoever needs to know asks after the members (alive.c), and reaps the dead by dropping
 * their holds, and last their entry. A reaper that dies itself thus leaves the entry for the next
 * one. Leaving is the same, done by the member itself.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/limits.h"
#include "os/memory.h"
#include "region/backlog.h"
#include "region/internal.h"

/* Dead members whose holds one pass over the table drops. */
#define REAP_BATCH 256
/* Asking after this many members takes a few microseconds. */
#define FEW 16
#define DROPS_PER_CLOCK 4096

static void introduce(struct cw_region *r)
{
	struct cw_member *member = &r->members[r->self.entry];
	struct stat status;

	member->pid_namespace = stat("/proc/self/ns/pid", &status) ? 0 : status.st_ino;
	prctl(PR_GET_NAME, member->command);
	/* Pairs with the acquire in cw_blame(). */
	cw_release(&member->pid, getpid());
	cw_settle_in(r);
}

/* It needs no lock, so that whoever takes that has an entry, with a pid to name. */
static int take_entry(struct cw_region *r, struct cw_membership *membership)
{
	uint32_t entry = 1, raised;
	int err = 0;

	while (!err) {
		for (; entry < cw_table_top(r, CW_MEMBERS); entry++) {
			struct cw_member *member = &r->members[entry];

			if (cw_load(&member->id) ||
			    !cw_cas(&member->id, &(uint64_t){ 0 }, membership->id))
				continue;
			CW_POINT("member.joined");
			cw_store(&member->warm_pages, 0);
			cw_store(&member->unmerged, 0);
			member->joined_ms = cw_os_wall_ms();
			membership->entry = entry;
			return 0;
		}
		err = cw_table_raise(r, CW_MEMBERS, CW_LAST_RESORT, &raised);
	}
	return err;
}

int cw_member_join(struct cw_region *r, struct cw_membership *membership)
{
	int err = cw_come_alive(r, membership);

	if (!err && take_entry(r, membership) && !(err = cw_reap(r, CW_PATIENTLY)))
		err = take_entry(r, membership);
	if (err) {
		cw_vacate(membership);
		if (err == -ENOSPC && cw_table_top(r, CW_MEMBERS) > CW_MEMBERS_MAX)
			err = cw_fail(EUSERS, "it has %d members, the limit", CW_MEMBERS_MAX);
		return cw_region_failed(r, err);
	}
	if (membership == &r->self)
		introduce(r);
	return 0;
}

void cw_member_inherit(struct cw_region *r, const struct cw_membership *membership)
{
	r->self = *membership;
	introduce(r);
}

bool cw_any_member(struct cw_region *r)
{
	for (uint32_t entry = cw_table_top(r, CW_MEMBERS); --entry;) {
		uint64_t id = cw_acquire(&r->members[entry].id);

		if (id && cw_member_alive(r, id))
			return true;
	}
	return false;
}

static bool among(const struct cw_membership *memberships, size_t count, uint64_t id)
{
	for (size_t i = 0; i < count; i++)
		if (memberships[i].id == id)
			return true;
	return false;
}

static bool died_in_section(const struct cw_region *r, const struct cw_membership *membership)
{
	const struct cw_member *member = &r->members[membership->entry];

	return cw_load(&member->id) == membership->id && cw_in_section(member);
}

/*
 * Lock, after a repair if one of these died in a section. That can wait, so if a living member does
 * not leave its own section soon, they are taken off @memberships instead, for a later reaping.
 */
static int enter_to_evict(struct cw_region *r, struct cw_membership *memberships, size_t *count,
			  enum cw_patience patience)
{
	int err = cw_lock(r, patience);
	size_t whole = 0;

	if (err)
		return err;
	for (size_t i = 0; i < *count; i++) {
		struct cw_membership membership = memberships[i];

		if (!died_in_section(r, &membership)) {
			memberships[i] = memberships[whole];
			memberships[whole++] = membership;
		}
	}
	if (whole < *count &&
	    cw_freeze_within(r, patience == CW_BRIEFLY ? 10 * CW_MS : 100 * CW_MS)) {
		cw_unlock(r);
		return cw_lock(r, patience);
	}
	*count = whole;
	return 0;
}

/* Gives how many of the memberships were still there. An entry goes last, or its holds would be
 * lost. */
static int evict(struct cw_region *r, struct cw_membership *memberships, size_t count,
		 enum cw_patience patience)
{
	int err = enter_to_evict(r, memberships, &count, patience), evicted = 0;
	unsigned dropped = 0;
	bool exposed = false;
	uint64_t spared = 0;

	if (err)
		return err;
	for (uint32_t hold = cw_table_top(r, CW_HOLDS); --hold;) {
		uint64_t owner = cw_load(&r->holds[hold].owner);

		if (owner == spared || !cw_owner_is_member(owner))
			continue;
		if (!among(memberships, count, cw_owner_value(owner))) {
			spared = owner;
			continue;
		}
		if (cw_owner_tag(owner) == CW_OWNER_MEMBER && cw_held(r, hold)->kind == CW_TOPIC)
			cw_backlog_reap(r, r->holds[hold].context, cw_owner_value(owner));
		if (!exposed && cw_owner_tag(owner) == CW_OWNER_MEMBER && owner != cw_self(r) &&
		    (exposed = cw_under_pin(r, cw_held(r, hold))))
			for (size_t i = 0; i < count; i++)
				cw_expose_buffers(r, memberships[i].id);
		cw_hold_seize(r, hold, owner);
		/* The next reaping goes on from here. */
		if (++dropped % DROPS_PER_CLOCK == 0 && cw_timeout_passed())
			count = 0;
	}
	/* Giving memory back takes holds, so one who is leaving does it while still a member. */
	cw_leave(r);
	err = cw_lock(r, patience);
	if (err)
		return err;
	for (size_t i = 0; i < count; i++) {
		if (cw_load(&r->members[memberships[i].entry].id) != memberships[i].id)
			continue;
		/* First, or the entry's next member would have this pid for a moment. */
		cw_store(&r->members[memberships[i].entry].pid, 0);
		cw_store(&r->members[memberships[i].entry].network, 0);
		/* Pairs with the swap in take_entry(). */
		cw_release(&r->members[memberships[i].entry].id, 0);
		CW_POINT("member.left");
		evicted++;
	}
	cw_unlock(r);
	return evicted;
}

/* If the lock cannot be had, the member simply looks dead from here on, and is reaped. */
void cw_member_leave(struct cw_region *r, struct cw_membership *membership)
{
	evict(r, membership, 1, CW_BRIEFLY);
	cw_vacate(membership);
}

/* Of the entries from @first on. */
static int reap_batch(struct cw_region *r, uint32_t first, enum cw_patience patience)
{
	uint32_t end = MIN(first + REAP_BATCH, cw_table_top(r, CW_MEMBERS));
	struct cw_membership dead[REAP_BATCH];
	int count = 0;

	for (uint32_t entry = first; entry < end; entry++) {
		/* Pairs with the swap in take_entry(): the member is alive by then. */
		uint64_t id = cw_acquire(&r->members[entry].id);

		if (id && id != r->self.id)
			dead[count++] = (struct cw_membership){ .id = id, .entry = entry };
	}
	count = cw_keep_dead(r, dead, count);
	/* If there is no telling, they count as alive. */
	count = count > 0 ? evict(r, dead, count, patience) : 0;
	if (count <= 0)
		return count;
	cw_add(&r->header->reaped, count);
	cw_log("region '%s': reaped %d dead members", r->name, count);
	return 0;
}

/* Asking after thousands takes longer than a short timeout, so the next caller goes on from there.
 */
int cw_reap(struct cw_region *r, enum cw_patience patience)
{
	uint32_t batches = cw_div_up(cw_table_top(r, CW_MEMBERS), REAP_BATCH);
	uint32_t first = cw_load(&r->header->reap_next);
	int err = 0;

	cw_store(&r->reaped_ms, cw_os_wall_ms());
	for (uint32_t done = 0; done < batches && !err; done++) {
		uint32_t batch = (first + done) % batches;

		if (done && cw_timeout_passed()) {
			cw_store(&r->header->reap_next, batch);
			break;
		}
		err = reap_batch(r, batch * REAP_BATCH, patience);
	}
	/* What has been left behind goes too. */
	if (!err && cw_load(&r->header->any_dropped) && !(err = cw_lock(r, patience)))
		cw_leave(r);
	return err;
}

void cw_repair_if_needed(struct cw_region *r)
{
	if (!cw_lock(r, CW_BRIEFLY))
		cw_unlock(r);
	if (cw_sections_so_far(r) == UINT64_MAX)
		cw_reap(r, CW_BRIEFLY);
}

/*
 * The kernel goes through all the file's locks to answer for one member, so asking after n costs
 * about what copying 256 n^2 bytes does. Whoever is not asked after here is reaped at a tick.
 */
void cw_reap_before(struct cw_region *r, size_t size)
{
	uint64_t members = 0, affordable = size / 256;

	for (uint32_t entry = cw_table_top(r, CW_MEMBERS); --entry;) {
		members += !!cw_load(&r->members[entry].id);
		if (members * members > affordable + FEW * FEW)
			return;
	}
	if (size / (16 * CW_PAGE) >= members || cw_load(&r->reaped_ms) != cw_os_wall_ms())
		cw_reap(r, CW_BRIEFLY);
}

const struct cw_member *cw_member_with(const struct cw_region *r, uint64_t id)
{
	for (uint32_t entry = cw_table_top(r, CW_MEMBERS); --entry;)
		if (cw_acquire(&r->members[entry].id) == id)
			return &r->members[entry];
	return NULL;
}

int cw_blame(struct cw_region *r, int err, uint64_t id, const char *doing)
{
	const struct cw_member *member = cw_member_with(r, id);
	uint32_t pid = member ? cw_acquire(&member->pid) : 0;
	const char *state = "";
	char who[96];

	if (pid && member->pid_namespace != r->members[r->self.entry].pid_namespace)
		state = ", in another pid namespace";
	else if (pid && cw_os_stopped(pid))
		state = ", stopped";
	if (pid)
		snprintf(who, sizeof(who), "pid %u (%.16s%s)", pid, member->command, state);
	else
		snprintf(who, sizeof(who), "member %" PRIu64, id);
	if (err == -ETIMEDOUT || err == -EINTR)
		return cw_fail(-err, "%s: %s %s", err == -EINTR ? "interrupted" : "timed out", who,
			       doing);
	return cw_fail(-err, "%s %s, and this process cannot tell whether it lives: %s", who, doing,
		       cow_last_error());
}
