/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Lock-free sections: where holds are made and dropped without the lock.
 *
 * What is done in one is right beside a holder of the lock at any instruction, and beside other
 * sections, so a member that is stopped in either is in nobody's way. A member that dies in one
 * leaves derived state half changed, as it would under the lock, and the cure is the same: repair.
 *
 * Repair does need to be alone. So a member counts the sections that it is in, and a repairer
 * freezes the region and waits until no living member is in any. Each writes its own word and then
 * reads the other's, so at least one of them gives way. tests/model/sections.pml is a model of
 * this.
 */
#include "region/internal.h"

#define ONE_MORE (UINT64_C(1) << 32 | 1)

static uint64_t *own_count(struct cw_region *r)
{
	return &r->members[r->self.entry].sections;
}

static bool frozen(const struct cw_region *r)
{
	return cw_unlikely(__atomic_load_n(&r->header->frozen, __ATOMIC_SEQ_CST));
}

bool cw_section_try(struct cw_region *r)
{
	if (frozen(r))
		return false;
	cw_add(own_count(r), ONE_MORE);
	CW_POINT("section.begun");
	if (!frozen(r))
		return true;
	cw_section_end(r);
	return false;
}

int cw_section_begin(struct cw_region *r)
{
	while (!cw_section_try(r)) {
		int err = cw_lock(r, CW_PATIENTLY);

		if (err)
			return err;
		cw_unlock(r);
	}
	return 0;
}

void cw_section_end(struct cw_region *r)
{
	cw_sub(own_count(r), 1);
}

void cw_freeze(struct cw_region *r)
{
	(void)cw_swap(&r->header->frozen, 1);
	CW_POINT("section.frozen");
}

void cw_thaw(struct cw_region *r)
{
	/* Pairs with the load in frozen(). */
	cw_release(&r->header->frozen, 0);
}

/* With @close, the sections that members died in count as ended from here on. */
static int look(struct cw_region *r, bool close, uint64_t *id)
{
	for (uint32_t entry = cw_table_top(r, CW_MEMBERS); --entry;) {
		struct cw_member *member = &r->members[entry];
		int alive;

		if (!cw_in_section(member))
			continue;
		*id = cw_load(&member->id);
		alive = *id == r->self.id ? 1 : cw_member_state(r, *id);
		if (alive)
			return alive < 0 ? alive : -EBUSY;
		if (!close)
			continue;
		cw_sub(&member->sections, (uint32_t)cw_load(&member->sections));
		CW_POINT("section.closed");
	}
	return 0;
}

int cw_sections_close(struct cw_region *r, uint64_t *id)
{
	return look(r, true, id);
}

/* It stays the same for as long as member @id stays in one section. */
static uint64_t section_of(const struct cw_region *r, uint64_t id)
{
	const struct cw_member *member = cw_member_with(r, id);

	return member ? cw_load(&member->sections) ^ id << 8 : 0;
}

bool cw_freeze_within(struct cw_region *r, uint64_t ns)
{
	uint64_t deadline = MIN(cw_os_now_ns() + ns, cw_timeout_for_member()), id;

	/* A freeze holds everybody up, so there is no second one for a member that has not moved.
	 */
	if (look(r, false, &id) && section_of(r, id) == r->header->stuck_section)
		return false;
	for (cw_freeze(r); look(r, false, &id); cw_os_pause(CW_MS / 10)) {
		if (cw_os_now_ns() >= deadline) {
			r->header->stuck_section = section_of(r, id);
			cw_thaw(r);
			return false;
		}
	}
	return true;
}

uint64_t cw_sections_so_far(const struct cw_region *r)
{
	uint64_t sum = 0;

	for (uint32_t entry = cw_table_top(r, CW_MEMBERS); --entry;) {
		uint64_t sections = __atomic_load_n(&r->members[entry].sections, __ATOMIC_SEQ_CST);

		if ((uint32_t)sections)
			return UINT64_MAX;
		sum += sections >> 32;
	}
	return sum;
}
