/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Events: how a member that has changed something wakes those who wait for it.
 *
 * A waiter sets a bit in the event's word, and a waker clears all the bits and serves each. One bit
 * stands for the threads that sleep on the word. The others are for watches (share/watch.c):
 *
 * - A channel's bit stands for the socket whose address follows from the event and the bit. Binding
 *   that address takes the channel, so the region records nothing that a death could leave behind.
 * - The relay bit stands for all watches that have no channel. Their processes' relay threads are
 *   woken, and make them readable. The same is done if a channel's socket cannot be reached.
 *
 * So a waker makes a bounded number of system calls, none of which waits or has to succeed.
 * tests/model/watch.pml is a model of this.
 */
#include <string.h>

#include "region/internal.h"

/* Nothing wakes a sleeper when a waker dies. This bounds the delay. */
#define EVENT_POLL_MS 50

uint32_t cw_event_arm(struct cw_event *event)
{
	return cw_event_mark(event, CW_EVENT_SLEEPER);
}

int cw_event_sleep(struct cw_event *event, uint32_t armed, uint64_t deadline)
{
	return cw_os_futex_wait(&event->word, armed, EVENT_POLL_MS, deadline);
}

static uint64_t offset_of(const struct cw_region *r, const struct cw_event *event)
{
	return (const char *)event - r->window;
}

/* A copy of a region's file has its id, and so the file counts too. */
static uint64_t address_of(const struct cw_region *r, const struct cw_event *event, uint32_t bit)
{
	const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t id;

	memcpy(&id, r->identity.id, sizeof(id));
	return ((id + r->device) * odd + r->inode) * odd + offset_of(r, event) * 32 +
	       __builtin_ctz(bit);
}

uint32_t cw_event_group(const struct cw_region *r, const struct cw_event *event)
{
	return 1U << offset_of(r, event) / sizeof(*event) % 31;
}

void cw_relays_wake(struct cw_region *r, uint32_t groups)
{
	cw_add(&r->header->relayed, 1);
	CW_POINT("event.relayed");
	cw_os_futex_wake_groups(&r->header->relayed, groups);
}

void cw_event_wake(struct cw_region *r, struct cw_event *event)
{
	uint32_t seen = cw_load(&event->word);
	bool relay;

	do {
		/* Another waker has done it. */
		if (!(seen & CW_EVENT_WAITERS))
			return;
	} while (!cw_cas(&event->word, &seen, (seen | CW_EVENT_WAITERS) + 1));
	CW_POINT("event.cleared");
	if (seen & CW_EVENT_SLEEPER)
		cw_os_futex_wake(&event->word, INT_MAX);
	relay = seen & CW_EVENT_RELAY;
	for (uint32_t left = seen & CW_EVENT_CHANNELS; left; left &= left - 1)
		relay |= !cw_os_socket_poke(&r->sender, address_of(r, event, left));
	if (relay)
		cw_relays_wake(r, cw_event_group(r, event));
}

/*
 * Two network namespaces could each bind a channel's address, and a waker would reach only one. So
 * the channels are for the first namespace to ask, for as long as a member that asked there lives.
 */
static bool may_have_channels(struct cw_region *r)
{
	uint64_t *mine = &r->members[r->self.entry].network, network = cw_os_network(), before = 0;

	/* Of two that ask at once, at least one sees the other. */
	if (!network || (!cw_cas(mine, &before, network) && before != network))
		return false;
	CW_POINT("event.network");
	if (r->channels_of == r->self.id)
		return true;
	for (uint32_t entry = cw_table_top(r, CW_MEMBERS); --entry;) {
		uint64_t other = __atomic_load_n(&r->members[entry].network, __ATOMIC_SEQ_CST);
		uint64_t id = cw_acquire(&r->members[entry].id);

		if (other && other != network && id && cw_member_alive(r, id)) {
			cw_store(mine, 0);
			return false;
		}
	}
	r->channels_of = r->self.id;
	return true;
}

int cw_event_bind(struct cw_region *r, const struct cw_event *event, struct cw_socket socket,
		  uint32_t *bit)
{
	uint32_t left = event && may_have_channels(r) ? CW_EVENT_CHANNELS : 0;

	while (left && cw_os_socket_bind(socket, address_of(r, event, left)))
		left &= left - 1;
	*bit = left ? left & -left : CW_EVENT_RELAY;
	return left ? 0 : cw_os_socket_bind_any(socket);
}
