/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The second way to a plain name's memfd, for when /proc is closed: ask a member that serves it
 * (buffer/serve.c). Anybody can send to a socket's address, so a request proves with a key that its
 * sender can read the name's file. An offer outlasts its member, and then leads nowhere.
 */
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "region/folder.h"
#include "region/region.h"

/* Members may be stopped, so the next is asked after this long, and all are given up on at last. */
#define NEXT_MS 10
#define PATIENCE_MS 1000

static off_t place_of(uint32_t member)
{
	return (off_t)(member * sizeof(struct cw_offer));
}

int cw_entry_offer(const struct cw_entry *entry, uint32_t member, const struct cw_offer *offer)
{
	if (pwrite(entry->fd, offer, sizeof(*offer), place_of(member)) != sizeof(*offer))
		return cw_fail_errno("write its rendezvous file");
	return 0;
}

/* Whoever has taken over an ended member's address can answer with any file. */
static bool is_memfd_of(const struct cw_entry *entry, int fd)
{
	int model = cw_os_memfd("cowshm-model");
	struct stat got, own;
	bool right = model >= 0 && !fstat(model, &own) && !fstat(fd, &got) &&
		     got.st_dev == own.st_dev && got.st_uid == own.st_uid &&
		     got.st_ino == entry->record.inode;

	if (model >= 0)
		close(model);
	return right;
}

/* -ENOENT if the answer is no good, or there can be none any more. */
static int await_answer(const struct cw_entry *entry, int answers, int flags, uint64_t deadline)
{
	int given, fd;
	char byte;

	while (!cw_os_socket_await(answers, deadline))
		if (cw_os_now_ns() >= deadline)
			return -ETIMEDOUT;
	given = cw_os_socket_take(answers, &byte, 1);
	if (given < 0)
		return -ENOENT;
	fd = is_memfd_of(entry, given) ? cw_os_reopen(given, flags) : -ENOENT;
	close(given);
	return fd;
}

static bool unanswered(int result)
{
	return result == -ENOENT || result == -ETIMEDOUT;
}

int cw_entry_ask(const struct cw_entry *entry, int flags)
{
	uint64_t deadline = cw_os_deadline(PATIENCE_MS);
	int sender = cw_os_datagram_socket(), ends[2], fd = -ENOENT;
	struct cw_offer offer;

	if (sender < 0)
		return -ENOENT;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)) {
		close(sender);
		return -ENOENT;
	}
	for (uint32_t member = 1; unanswered(fd) && member <= CW_MEMBERS_MAX; member++) {
		if (pread(entry->fd, &offer, sizeof(offer), place_of(member)) != sizeof(offer))
			break;
		if (offer.address && !cw_os_socket_pass(sender, offer.address, offer.key,
							sizeof(offer.key), ends[1]))
			fd = await_answer(entry, ends[0], flags,
					  MIN(cw_os_deadline(NEXT_MS), deadline));
	}
	close(sender);
	/* Now only the requests have this end, so the wait is over when the last is dropped. */
	close(ends[1]);
	if (unanswered(fd))
		fd = await_answer(entry, ends[0], flags, deadline);
	close(ends[0]);
	return fd;
}
