/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A watch is a socket that waits for an event. Arming it is what a thread does before it sleeps:
 * set a bit in the event's word, and then test the condition. A waker that finds the bit makes the
 * socket readable (region/event.c), and the relay thread does so where no waker can (relay.c).
 */
#include "share/watch.h"

#include <stdlib.h>

static void arm(cow_watch *watch)
{
	/* A busy consumer so costs senders nothing, and the relay tests what this arming is for. */
	if (watch->due(watch, CW_LOOK_ARMING)) {
		cw_os_socket_poke_self(watch->socket);
		return;
	}
	/* After the drain, or the relay could take an earlier poke for this arming's. */
	cw_release(&watch->armings, watch->armings + 1);
	cw_watch_mark(watch);
	if (watch->due(watch, CW_LOOK_ARMING))
		cw_os_socket_poke_self(watch->socket);
}

int cw_watch_start(cow_region *region, cow_watch *watch, cow_watch **out)
{
	int err = out ? cw_begin(region) : cw_fail(EINVAL, "make a watch: nowhere to put it");

	if (err) {
		free(watch);
		return err;
	}
	watch->region = region;
	watch->member = region->core.self.id;
	err = cw_os_socket_open(&watch->socket) ?: cw_relay_add(watch);
	if (err) {
		cw_os_socket_close(&watch->socket);
		free(watch);
		return cw_end(cw_region_failed(&region->core, err));
	}
	cw_region_retain(region);
	arm(watch);
	*out = watch;
	return cw_end(0);
}

static bool mine(const cow_watch *watch)
{
	return watch->member == watch->region->core.self.id;
}

static int unusable(const cow_watch *watch, const char *why)
{
	return cw_fail(EBADF, "region '%s': a watch: %s", watch->region->core.name, why);
}

int cow_watch_fd(const cow_watch *watch)
{
	if (!watch)
		return cw_fail(EINVAL, "no watch was given");
	return mine(watch) ? watch->socket.fd :
			     unusable(watch, "a forked child has to make its own");
}

int cow_watch_arm(cow_watch *watch)
{
	int fd = cow_watch_fd(watch);

	if (fd < 0)
		return fd;
	if (cw_load(&watch->ended))
		return unusable(watch, "the handle that it watched has been closed");
	/* Draining what has its number now would lose the program's own data. */
	if (!cw_os_socket_kept(watch->socket))
		return unusable(watch, "the program closed its descriptor");
	cw_os_socket_drain(watch->socket);
	arm(watch);
	return 0;
}

void cow_watch_close(cow_watch *watch)
{
	if (!watch)
		return;
	if (mine(watch))
		cw_relay_remove(watch);
	cow_region_close(watch->region);
	free(watch);
}
