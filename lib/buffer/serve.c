/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * COW_SERVE: one thread and one socket for a process, which give a region's descriptor to whoever
 * sends its key (region/offer.c). A request brings the socket for its answer, so the thread keeps
 * no state and waits for no other process.
 *
 * All but its sleep is done with the list of regions locked and fork blocked. So a child inherits
 * no descriptor of a request, and the thread can be left to end by itself.
 */
#include <string.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <unistd.h>

#include "buffer/buffer.h"
#include "os/file.h"
#include "os/thread.h"

#define LOOK_MS 1000

static struct {
	struct cw_socket socket;
	uint64_t address;
	pthread_t thread;
} server;

static void answer(void)
{
	uint64_t key[2];
	int asker = cw_os_socket_take(server.socket.fd, key, sizeof(key)), fd;

	if (asker < 0)
		return;
	for (cow_region *region = cw_regions(); region; region = region->next) {
		const struct cw_offer *offer = &region->offer;

		if (offer->address && !((offer->key[0] ^ key[0]) | (offer->key[1] ^ key[1])) &&
		    (fd = cw_region_fd(&region->core)) >= 0)
			cw_os_socket_pass(asker, 0, "", 1, fd);
	}
	close(asker);
}

void cw_serve_forget(void)
{
	cw_os_socket_close(&server.socket);
	for (cow_region *region = cw_regions(); region; region = region->next)
		region->offer.address = 0;
}

/* A process whose main thread has exited ends with its last thread, which must not be this one. */
static bool main_thread_lives(void)
{
	char byte;

	return readlink("/proc/self/exe", &byte, 1) > 0;
}

static void *serve(void *unused)
{
	(void)unused;
	for (int fd = -1; fd;) {
		if (fd > 0)
			cw_os_socket_await(fd, cw_os_deadline(LOOK_MS));
		cw_fork_block();
		cw_regions_lock();
		fd = pthread_equal(server.thread, pthread_self()) ? server.socket.fd : 0;
		if (fd && cw_os_socket_kept(server.socket) && main_thread_lives()) {
			answer();
		} else if (fd) {
			cw_serve_forget();
			fd = 0;
		}
		cw_regions_unlock();
		cw_fork_unblock();
	}
	return NULL;
}

static int start(void)
{
	int err = cw_os_socket_open(&server.socket), fd;

	if (err)
		return err;
	if ((fd = cw_os_renumber(server.socket.fd)) >= 0)
		server.socket.fd = fd;
	if (getentropy(&server.address, sizeof(server.address)))
		return cw_fail_errno("draw an address");
	server.address |= 1;
	if ((err = cw_os_socket_bind(server.socket, server.address)) ||
	    (err = cw_os_thread_start(&server.thread, serve, NULL)))
		return cw_fail(-err, "start a thread with a socket: %s", strerror(-err));
	pthread_detach(server.thread);
	return 0;
}

void cw_serve_begin(cow_region *region)
{
	struct cw_region *r = &region->core;
	struct cw_offer offer = { 0 };
	int err = 0;

	/* A set-user-ID program is not dumpable so as to keep this very user out. */
	if (!r->rendezvous.page || !r->self.entry || r->user != geteuid() || getauxval(AT_SECURE))
		return;
	if (!cw_os_socket_kept(server.socket)) {
		cw_serve_forget();
		err = start();
	}
	if (region->offer.address)
		return;
	offer.address = server.address;
	if (!err && getentropy(offer.key, sizeof(offer.key)))
		err = cw_fail_errno("draw a key");
	if (!err && !(err = cw_rendezvous_offer(r, &offer)))
		region->offer = offer;
	if (err) {
		cw_log("region '%s': not served: %s", r->name, cow_last_error());
		cw_serve_end_if_idle();
	}
}

void cw_serve_end_if_idle(void)
{
	for (cow_region *region = cw_regions(); region; region = region->next)
		if (region->offer.address)
			return;
	/* This wakes the thread. */
	if (cw_os_socket_kept(server.socket))
		shutdown(server.socket.fd, SHUT_RDWR);
	cw_serve_forget();
}
