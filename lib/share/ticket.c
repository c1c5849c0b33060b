/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Tickets and scopes, as users see them. A handle is packed into one hold, and region/ticket.c
 * hands that to the ticket; importing does the reverse. A failure on either side leaves things as
 * they were.
 */
#include "share/share.h"

int cow_scope_open(cow_region *region, uint64_t *scope)
{
	int err = scope ? cw_begin(region) : cw_fail(EINVAL, "open a scope: nowhere to put it");

	return err ? err : cw_end(cw_scope_open(&region->core, scope));
}

int cow_scope_close(cow_region *region, uint64_t scope)
{
	int err = cw_begin(region);

	return err ? err : cw_end(cw_scope_close(&region->core, scope));
}

int cw_begin_sending(cow_buf *buf, const void *to, const char *operation)
{
	int err = cw_handle_check(buf, to, operation);

	if (!err && !(err = cw_begin(cw_region_of(buf))))
		cw_tick(&cw_region_of(buf)->core);
	return err;
}

static int issue(cow_buf *buf, bool giving, uint64_t scope, cow_ticket *out)
{
	cow_region *region = cw_region_of(buf);
	uint32_t hold;
	int err = cw_pack(region, buf, giving, &hold);

	if (!err && (err = cw_ticket_issue(&region->core, hold, scope, out)))
		cw_drop(&region->core, hold);
	return err;
}

int cow_export(cow_buf *buf, uint64_t scope, cow_ticket *out)
{
	int err = cw_begin_sending(buf, out, "export");

	if (err)
		return err;
	err = issue(buf, false, scope, out);
	if (!err)
		cw_handle_mark_lazy(buf);
	return cw_end(err);
}

int cow_give(cow_buf *buf, uint64_t scope, cow_ticket *out)
{
	uint32_t hold;
	int err = cw_begin_sending(buf, out, "give");

	if (err)
		return err;
	hold = cw_movable_hold(buf);
	if (hold && !(err = cw_ticket_issue(&cw_region_of(buf)->core, hold, scope, out)))
		cw_forget(buf);
	else if (!hold && !(err = issue(buf, true, scope, out)))
		cow_release(buf);
	return cw_end(err);
}

/* With no @out, the ticket is only voided. */
static int redeem(cow_region *region, const cow_ticket *ticket, cow_buf **out)
{
	uint32_t hold;
	int err = ticket ? cw_begin(region) : cw_fail(EINVAL, "no ticket was given");

	if (err)
		return err;
	cw_tick(&region->core);
	err = cw_ticket_redeem(&region->core, ticket, &hold);
	if (!err && !out)
		cw_drop(&region->core, hold);
	else if (!err && (err = cw_unpack(region, hold, false, out)))
		cw_ticket_restore(&region->core, ticket);
	return cw_end(err);
}

int cow_import(cow_region *region, const cow_ticket *ticket, cow_buf **out)
{
	return out ? redeem(region, ticket, out) : cw_fail(EINVAL, "import: nowhere to put it");
}

int cow_cancel(cow_region *region, const cow_ticket *ticket)
{
	return redeem(region, ticket, NULL);
}
