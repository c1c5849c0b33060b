/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Random operations in several processes, against plain private copies. A fork copies the model as
 * it clones the handles. What is sent to another process takes its expected bytes along.
 */
#include <criterion/criterion.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "os/util.h"
#include "support/support.h"

#define SLOTS 8
#define MAILBOXES 3
#define LARGEST (9 * MIB / 2)

struct slot {
	cow_buf *buf;
	char *mapped, *expected;
};

struct mailbox {
	pthread_mutex_t lock;
	enum {
		EMPTY,
		TICKET,
		NAME
	} holds;
	cow_ticket ticket;
	char expected[LARGEST];
};

static cow_region *region;
static struct slot slots[SLOTS];
static struct mailbox *mailboxes;
static uint64_t state;

static size_t below(size_t limit)
{
	return t_random(&state) % limit;
}

static void verify(const struct slot *slot)
{
	if (slot->buf)
		OK(memcmp(cow_data(slot->buf), slot->expected, cow_size(slot->buf)));
	CHECK(!slot->mapped || slot->mapped == cow_data(slot->buf));
}

/* Put @buf, which should have the @expected bytes, into any slot. */
static void store(cow_buf *buf, const char *expected)
{
	struct slot *slot = &slots[below(SLOTS)];
	char *copy = malloc(cow_size(buf) + 1);

	memcpy(copy, expected, cow_size(buf));
	verify(slot);
	cow_release(slot->buf);
	free(slot->expected);
	*slot = (struct slot){ .buf = buf, .expected = copy };
}

static void allocate(void)
{
	size_t kind = below(12);
	size_t most = kind < 1 ? 300 : kind < 2 ? 30 * KIB : kind < 11 ? 400 * KIB : LARGEST;
	cow_buf *buf = t_buffer(region, most - below(most / 2), 0, state);

	store(buf, cow_data(buf));
}

static void write_some(struct slot *slot)
{
	size_t size = cow_size(slot->buf);
	char *data;

	if (!slot->mapped && below(4))
		slot->mapped = t_map(slot->buf);
	data = slot->mapped ? slot->mapped : t_mutable(slot->buf);
	for (size_t writes = 1 + below(4); size && writes--;) {
		size_t at = below(32) ? below(size) : 0;
		size_t length = at ? 1 + below(MIN(size - at, 9000)) : size;

		/* Few values, so that pages often come back to bytes that they had before. */
		memset(slot->expected + at, below(2), length);
		memcpy(data + at, slot->expected + at, length);
	}
}

static void derive(struct slot *slot)
{
	size_t size = cow_size(slot->buf), at = below(size / 2 + 1), length = below(size - at + 1);
	cow_buf *buf;

	switch (below(12)) {
	case 0:
		OK(cow_slice(slot->buf, at, length, &buf));
		break;
	case 1:
		OK(slot->mapped ? cow_slice_at(slot->mapped + at, length, &buf) :
				  cow_slice(slot->buf, at, length, &buf));
		break;
	default:
		at = 0;
		OK(below(10) ? cow_clone(slot->buf, &buf) : cow_copy(slot->buf, &buf));
	}
	store(buf, slot->expected + at);
}

static void exchange(struct slot *slot)
{
	size_t index = below(MAILBOXES);
	struct mailbox *box = &mailboxes[index];

	OK(pthread_mutex_lock(&box->lock));
	if (box->holds == TICKET) {
		store(t_import(region, &box->ticket), box->expected);
		box->holds = EMPTY;
	} else if (box->holds == NAME && below(2)) {
		store(t_lookup(region, "box"), box->expected);
	} else {
		box->holds = index ? TICKET : NAME;
		memcpy(box->expected, slot->expected, cow_size(slot->buf));
		if (box->holds == NAME) {
			OK(cow_publish(slot->buf, "box"));
		} else if (below(3)) {
			OK(cow_export(slot->buf, 0, &box->ticket));
		} else {
			OK(cow_give(slot->buf, 0, &box->ticket));
			slot->buf = NULL;
			slot->mapped = NULL;
		}
	}
	OK(pthread_mutex_unlock(&box->lock));
}

static void step(void)
{
	struct slot *slot = &slots[below(SLOTS)];
	size_t choice = below(40);

	if (!slot->buf || choice < 4) {
		allocate();
	} else if (choice < 25) {
		/* A writer's burst, which is what builds up generations. */
		for (size_t count = 1 + below(choice < 12 ? 12 : 1); count--;) {
			write_some(slot);
			if (below(2))
				derive(slot);
			if (!below(3))
				OK(below(3) ? cow_compact(slot->buf) : cow_tidy(slot->buf));
		}
	} else if (choice < 33) {
		exchange(slot);
	} else if (choice < 37) {
		verify(slot);
	} else if (choice < 39) {
		cow_release(slot->buf);
		slot->buf = NULL;
		slot->mapped = NULL;
	} else {
		OK(cow_region_trim(region));
	}
}

static void run(long rounds, int forks)
{
	pid_t pid = 0;

	while (rounds--) {
		for (int i = 0; i < 30; i++)
			step();
		for (int i = 0; i < SLOTS; i++)
			verify(&slots[i]);
		OK(cow_region_check(region));
		if (!forks || below(4))
			continue;
		if (pid)
			t_join(pid);
		IN_CHILD (pid) {
			state = ~state;
			run(3, forks - 1);
		}
	}
	if (pid)
		t_join(pid);
}

static void model(uint64_t seed, const char *disabled)
{
	const char *rounds = getenv("MODEL_ROUNDS");
	pthread_mutexattr_t shared;
	pid_t pids[2];

	setenv("COWSHM_DISABLE", disabled, 1);
	region = t_region(GIB);
	mailboxes = t_shared(MAILBOXES * sizeof(*mailboxes));
	OK(pthread_mutexattr_init(&shared));
	OK(pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED));
	OK(pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST));
	for (int i = 0; i < MAILBOXES; i++)
		OK(pthread_mutex_init(&mailboxes[i].lock, &shared));
	for (int p = 0; p < 2; p++) {
		IN_CHILD (pids[p]) {
			state = seed * 100 + p;
			run(rounds ? strtol(rounds, NULL, 10) : 25, 2);
		}
	}
	for (int p = 0; p < 2; p++)
		t_join(pids[p]);
	for (int i = 0; i < MAILBOXES; i++)
		if (mailboxes[i].holds)
			OK(i ? cow_cancel(region, &mailboxes[i].ticket) :
			       cow_unpublish(region, "box"));
	t_region_done(region);
}

Test(model, random_operations_agree_with_private_copies)
{
	model(1, "");
}

Test(model, they_agree_with_pagemap_and_small_pages)
{
	model(2, "scan,huge");
}

Test(model, they_agree_with_no_help_from_the_kernel)
{
	model(3, "scan,pagemap,huge,punch");
}
