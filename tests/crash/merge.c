/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Crash scenarios for merging. Whatever the victim leaves of a twin, survivors get their bytes. */
#include "crash/crash.h"
#include "merge/block.h"

#define SIZE (4 * MIB + 64 * KIB)

static void load_first(struct stage *stage)
{
	OK(m_load(m_block(stage->region, SIZE), 1));
}

static void two_more_load_and_share(struct stage *stage)
{
	cow_buf *a = m_block(stage->region, SIZE), *b = m_block(stage->region, SIZE);

	OK(m_load(a, 1));
	OK(m_load(b, 1));
	CHECK(t_holds(a, 1) && t_holds(b, 1) && cow_merged(a) == SIZE && cow_merged(b) == SIZE);
	CHECK(t_stat(stage->region, COW_STAT_USED) < 2 * SIZE);
	m_free(a);
	m_free(b);
}

SCENARIO(first_loader, .victim = load_first, .verify = two_more_load_and_share);

/* The survivor has the twin's first step, so the twin outlives the victim, lock and all. */
static void begin_loading(struct stage *stage)
{
	char *source = m_pages(SIZE, 1), *from = source;
	struct cow_write write = { SIZE, 0, 64 * KIB, m_copy, &from };

	stage->extra = m_block(stage->region, SIZE);
	OK(cow_merge_write(stage->extra, &write));
	OK(munmap(source, SIZE));
}

static void finish_loading(struct stage *stage)
{
	two_more_load_and_share(stage);
	CHECK(t_filled(cow_data(stage->extra), 64 * KIB, 1));
	m_free(stage->extra);
}

SCENARIO(fellow_loader, .setup = begin_loading, .victim = load_first, .verify = finish_loading);

static void merge_a_buffer(struct stage *stage)
{
	cow_buf *buf = t_buffer(stage->region, MIB, 0, 2);

	OK(cow_merge(buf));
	CHECK(t_holds(buf, 2) && cow_merged(buf) == MIB);
	cow_release(buf);
}

SCENARIO(merging_a_buffer, .victim = merge_a_buffer, .verify = merge_a_buffer);
