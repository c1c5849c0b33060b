/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Tickets. An input is a byte of options, and bits to flip in one of several good tickets. The
 * result either is refused or redeems exactly one of them, and all the others stay good.
 */
#include <string.h>

#include "fuzz/fuzz.h"
#include "region/region.h"

#define TICKETS 4
#define CHECKSUM_AT (sizeof(cow_ticket) - sizeof(uint32_t))

enum options {
	WHICH = TICKETS - 1,
	FIX_CHECKSUM = 1 << 2,
	CANCEL = 1 << 3,
	CLOSE_SCOPE = 1 << 4, /* which the odd tickets are in */
	FROM_ZEROS = 1 << 5,
};

static void issue(cow_region *region, uint64_t scope, cow_ticket *tickets)
{
	for (int i = 0; i < TICKETS; i++) {
		cow_buf *buf = t_buffer(region, 100 + i, 0, i);

		if (i >= TICKETS / 2)
			OK(cow_tensor_describe(
				buf, &(struct cow_layout){ COW_UINT8, 1, 0, { 100 }, { 1 } }));
		OK(cow_give(buf, i % 2 ? scope : 0, &tickets[i]));
	}
}

static void expect_buffer(cow_buf *buf, int which)
{
	EQUAL(cow_size(buf), 100 + which);
	CHECK(t_holds(buf, which));
	cow_release(buf);
}

static cow_ticket alter(cow_ticket ticket, const uint8_t *flips, size_t size, unsigned options)
{
	uint32_t checksum;

	if (options & FROM_ZEROS)
		memset(&ticket, 0, sizeof(ticket));
	for (size_t i = 0; i < MIN(size, sizeof(ticket)); i++)
		ticket.bytes[i] ^= flips[i];
	checksum = cw_hash(&ticket, CHECKSUM_AT);
	if (options & FIX_CHECKSUM)
		memcpy(ticket.bytes + CHECKSUM_AT, &checksum, sizeof(checksum));
	return ticket;
}

static int run(const uint8_t *data, size_t size)
{
	static cow_region *region;
	unsigned options = size ? data[0] : 0, taken = 0;
	cow_ticket tickets[TICKETS], altered;
	cow_buf *got = NULL, *buf;
	uint64_t scope;
	int verdict;

	if (!region)
		region = t_region(16 * MIB);
	OK(cow_scope_open(region, &scope));
	issue(region, scope, tickets);
	if (options & CLOSE_SCOPE)
		OK(cow_scope_close(region, scope));
	altered = alter(tickets[options & WHICH], data + !!size, size - !!size, options);
	verdict = options & CANCEL ? cow_cancel(region, &altered) :
				     cow_import(region, &altered, &got);
	CHECK(!verdict || verdict == -EINVAL || verdict == -EXDEV || verdict == -ESTALE);
	CHECK(!verdict || (!got && t_error_says("ticket")));

	for (int i = 0; i < TICKETS; i++) {
		int err = cow_import(region, &tickets[i], &buf);

		if (options & CLOSE_SCOPE && i % 2) {
			EQUAL(err, -ESTALE);
		} else if (!err) {
			expect_buffer(buf, i);
		} else {
			EQUAL(err, -ESTALE);
			EQUAL(taken++, 0);
			if (got)
				expect_buffer(got, i);
		}
	}
	EQUAL(taken, !verdict);
	if (!(options & CLOSE_SCOPE))
		OK(cow_scope_close(region, scope));
	EQUAL(t_stat(region, COW_STAT_TICKETS), 0);
	EQUAL(t_stat(region, COW_STAT_BUFFERS), 0);
	return verdict;
}

static void seeds(fuzz_sink *sink)
{
	/* With a right checksum, by 4 bytes: magic, region, serial, scope, hold, reserved. */
	static const int verdicts[CHECKSUM_AT / 4] = { -EINVAL, -EINVAL, -EXDEV,  -EXDEV,
						       -EXDEV,	-EXDEV,	 -ESTALE, -ESTALE,
						       0,	0,	 -ESTALE };

	for (int options = 0; options < FROM_ZEROS; options++)
		sink(&(uint8_t){ options }, 1, options & CLOSE_SCOPE && options % 2 ? -ESTALE : 0);
	for (size_t at = 0; at < CHECKSUM_AT; at++) {
		uint8_t input[1 + sizeof(cow_ticket)] = { at & WHICH };

		input[1 + at] = 1;
		sink(input, sizeof(input), -EINVAL);
		input[0] |= FIX_CHECKSUM;
		sink(input, sizeof(input), verdicts[at / 4]);
	}
	sink(&(uint8_t){ FROM_ZEROS | FIX_CHECKSUM }, 1, -EINVAL);
}

const struct fuzz_target fuzz_ticket = { "ticket", run, seeds };
