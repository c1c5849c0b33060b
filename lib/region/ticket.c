/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Tickets, and the scopes that bound their lives.
 *
 * A ticket is a hold whose owner is a serial number, and the 64 bytes that name that hold and
 * number. Issuing and redeeming are each one store to the owner, so no death can lose the hold or
 * double it, and a stale ticket finds another owner. A scope is a context without bytes. Ending it
 * drops the tickets that were issued in it.
 */
#include <inttypes.h>
#include <string.h>

#include "region/internal.h"

_Static_assert(sizeof(struct cw_ticket) == sizeof(cow_ticket), "a ticket has 64 bytes");

static uint32_t checksum(const struct cw_ticket *ticket)
{
	return cw_hash(ticket, offsetof(struct cw_ticket, checksum));
}

static uint64_t next_serial(struct cw_region *r)
{
	uint64_t serial = ++r->header->serial;

	CW_POINT("ticket.numbered");
	return serial;
}

static uint64_t scope_id(const struct cw_region *r, uint32_t context)
{
	return r->contexts[context].size << CW_CONTEXT_BITS | context;
}

/* Locked. */
static int check_scope(const struct cw_region *r, uint64_t scope)
{
	uint32_t context = cw_low_context(scope);

	if (!scope ||
	    (context < cw_table_top(r, CW_CONTEXTS) &&
	     cw_load(&r->contexts[context].kind) == CW_SCOPE && scope_id(r, context) == scope))
		return 0;
	return cw_fail(ESTALE, "region '%s': scope %" PRIu64 " is not open", r->name, scope);
}

/* Lock. A scope ends with its opener, whether or not anybody has reaped that yet. */
static int enter_scope(struct cw_region *r, uint64_t scope)
{
	int err = cw_enter(r, 0, 0, CW_PAST_BUDGET);
	uint64_t owner;

	if (err || !scope || check_scope(r, scope))
		return err;
	owner = r->holds[r->contexts[cw_low_context(scope)].keeper].owner;
	if (owner == cw_self(r))
		return 0;
	cw_unlock(r);
	if (!cw_member_alive(r, cw_owner_value(owner)) && (err = cw_reap(r, CW_PATIENTLY)))
		return cw_region_failed(r, err);
	return cw_enter(r, 0, 0, CW_PAST_BUDGET);
}

int cw_scope_open(struct cw_region *r, uint64_t *scope)
{
	struct cw_context model = { .kind = CW_SCOPE, .born = cw_os_wall_ms() / 1000 };
	int err = cw_enter(r, 1, 1, CW_WITHIN_BUDGET);

	if (err)
		return err;
	model.size = next_serial(r);
	*scope = scope_id(r, r->holds[cw_context_create(r, &model, cw_self(r))].context);
	cw_unlock(r);
	return 0;
}

int cw_scope_close(struct cw_region *r, uint64_t scope)
{
	int err;

	if (!scope)
		return cw_fail(EINVAL, "region '%s': scope 0 cannot be closed", r->name);
	err = cw_enter(r, 0, 0, CW_PAST_BUDGET);
	if (err)
		return err;
	err = check_scope(r, scope);
	if (!err)
		cw_hold_drop(r, r->contexts[cw_low_context(scope)].keeper);
	cw_leave(r);
	return err;
}

static void hand_to_ticket(struct cw_region *r, const struct cw_ticket *ticket)
{
	r->holds[ticket->hold].link = cw_low_context(ticket->scope);
	CW_POINT("ticket.scoped");
	cw_release(&r->holds[ticket->hold].owner, cw_owner(CW_OWNER_TICKET, ticket->serial));
	CW_POINT("ticket.issued");
}

int cw_ticket_issue(struct cw_region *r, uint32_t hold, uint64_t scope, cow_ticket *out)
{
	struct cw_ticket ticket = { .magic = CW_TICKET_MAGIC, .scope = scope, .hold = hold };
	int err = enter_scope(r, scope);

	if (err)
		return err;
	err = check_scope(r, scope);
	if (!err) {
		ticket.serial = next_serial(r);
		hand_to_ticket(r, &ticket);
	}
	cw_unlock(r);
	if (err)
		return err;
	memcpy(ticket.region, r->identity.id, sizeof(ticket.region));
	ticket.checksum = checksum(&ticket);
	memcpy(out, &ticket, sizeof(ticket));
	return 0;
}

int cw_ticket_redeem(struct cw_region *r, const cow_ticket *bytes, uint32_t *hold)
{
	struct cw_ticket ticket;
	bool good;
	int err;

	memcpy(&ticket, bytes, sizeof(ticket));
	if (memcmp(ticket.magic, CW_TICKET_MAGIC, sizeof(ticket.magic)) != 0 ||
	    ticket.checksum != checksum(&ticket))
		return cw_fail(EINVAL, "region '%s': these bytes are not a ticket", r->name);
	if (memcmp(ticket.region, r->identity.id, sizeof(ticket.region)) != 0)
		return cw_fail(EXDEV, "region '%s': the ticket is another region's", r->name);
	err = enter_scope(r, ticket.scope);
	if (err)
		return err;
	good = ticket.hold < cw_table_top(r, CW_HOLDS) &&
	       cw_load(&r->holds[ticket.hold].owner) == cw_owner(CW_OWNER_TICKET, ticket.serial);
	if (good) {
		cw_store(&r->holds[ticket.hold].owner, cw_self(r));
		CW_POINT("ticket.redeemed");
	}
	cw_unlock(r);
	if (!good)
		return cw_fail(ESTALE, "region '%s': the ticket was already redeemed or cancelled",
			       r->name);
	*hold = ticket.hold;
	return 0;
}

void cw_ticket_restore(struct cw_region *r, const cow_ticket *bytes)
{
	struct cw_ticket ticket;

	memcpy(&ticket, bytes, sizeof(ticket));
	if (cw_lock(r, CW_BRIEFLY)) {
		/* Its scope may be closing, so from here on it is in none. */
		ticket.scope = 0;
		hand_to_ticket(r, &ticket);
		return;
	}
	if (check_scope(r, ticket.scope))
		cw_hold_drop(r, ticket.hold);
	else
		hand_to_ticket(r, &ticket);
	cw_leave(r);
}
