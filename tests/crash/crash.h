/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Scenarios for the crash harness, which kills their victim at every point that it passes. */
#ifndef TESTS_CRASH_H
#define TESTS_CRASH_H

#include "support/support.h"

/* Shared between the survivor and the victim. */
struct stage {
	cow_region *region;
	uint64_t scope; /* the survivor's, closed at the end */
	cow_ticket tickets[4];
	cow_buf *bufs[4]; /* the survivor's, released at the end */
	void *extra;	  /* for the survivor's use */
	char path[96];
	int progress; /* for the victim to count what it has completed */
};

struct scenario {
	const char *name;
	size_t limit; /* of the region; 0 for 64 MiB */
	/* In the survivor, before the fork. May be NULL. */
	void (*setup)(struct stage *stage);
	/* In the child. It must pass the same points each time. */
	void (*victim)(struct stage *stage);
	/* In the survivor, after the victim's end. May be NULL. Names are then unpublished. */
	void (*verify)(struct stage *stage);
};

#define SCENARIO(id, ...)                                                          \
	static const struct scenario scenario_##id = { .name = #id, __VA_ARGS__ }; \
	static const struct scenario *const entry_##id                             \
		__attribute__((used, section("scenarios"))) = &scenario_##id

/* Have a child of the caller's die at the @nth pass of @point while it runs @work. */
void crash_child_at(const char *point, unsigned nth, void (*work)(struct stage *stage),
		    struct stage *stage);

#endif
