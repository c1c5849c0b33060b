/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "os/socket.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "os/error.h"
#include "os/file.h"
#include "os/wait.h"

#define PREFIX "\0cowshm-"
#define DIGITS 16
#define ADDRESS_SIZE (offsetof(struct sockaddr_un, sun_path) + sizeof(PREFIX) - 1 + DIGITS)
/* More than are sent between two drains. */
#define DRAIN_MAX 4

static struct sockaddr_un spell(uint64_t address)
{
	struct sockaddr_un name = { AF_UNIX, PREFIX };

	for (int digit = DIGITS; digit--; address >>= 4)
		name.sun_path[sizeof(PREFIX) - 1 + digit] = "0123456789abcdef"[address & 15];
	return name;
}

/* Not fstat(), for which glibc has the kernel look up an empty path. */
static uint32_t inode_of(int fd)
{
	struct stat status;

	return syscall(SYS_fstat, fd, &status) || !S_ISSOCK(status.st_mode) ? 0 : status.st_ino;
}

int cw_os_socket_open(struct cw_socket *socket)
{
	int fd = cw_os_datagram_socket();

	if (fd < 0)
		return fd;
	*socket = (struct cw_socket){ fd, inode_of(fd) };
	return 0;
}

bool cw_os_socket_kept(struct cw_socket socket)
{
	return socket.fd && inode_of(socket.fd) == socket.inode;
}

void cw_os_socket_close(struct cw_socket *socket)
{
	if (cw_os_socket_kept(*socket))
		syscall(SYS_close, socket->fd);
	*socket = (struct cw_socket){ 0 };
}

int cw_os_socket_bind(struct cw_socket socket, uint64_t address)
{
	struct sockaddr_un name = spell(address);

	return bind(socket.fd, (struct sockaddr *)&name, ADDRESS_SIZE) ? cw_minus_errno() : 0;
}

int cw_os_socket_bind_any(struct cw_socket socket)
{
	if (bind(socket.fd, &(struct sockaddr){ AF_UNIX }, sizeof(sa_family_t)))
		return cw_fail_errno("bind a socket");
	return 0;
}

/* Under gVisor it does not. With no descriptors to try it on, the next call asks again. */
static bool empty_datagram_wakes(void)
{
	static int known;
	int ends[2], verdict = cw_load(&known);

	if (verdict || socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends))
		return verdict > 0;
	syscall(SYS_sendto, ends[0], NULL, 0, MSG_DONTWAIT, NULL, 0);
	verdict = cw_os_socket_readable((struct cw_socket){ .fd = ends[1] }) ? 1 : -1;
	syscall(SYS_close, ends[0]);
	syscall(SYS_close, ends[1]);
	cw_store(&known, verdict);
	return verdict > 0;
}

/* Empty if possible, so that even a descriptor that has just become the program's gets no byte. */
static bool send_nothing(int fd, const struct sockaddr_un *name, socklen_t size)
{
	return syscall(SYS_sendto, fd, "", (size_t)!empty_datagram_wakes(),
		       MSG_DONTWAIT | MSG_NOSIGNAL, name, size) >= 0;
}

/* Gives the descriptor, or 0. */
static int sender(struct cw_socket *shared)
{
	struct cw_socket seen, fresh;

	__atomic_load(shared, &seen, __ATOMIC_ACQUIRE);
	if (cw_likely(cw_os_socket_kept(seen)))
		return seen.fd;
	if (cw_os_socket_open(&fresh))
		return 0;
	if (__atomic_compare_exchange(shared, &seen, &fresh, false, __ATOMIC_ACQ_REL,
				      __ATOMIC_ACQUIRE))
		return fresh.fd;
	/* Another thread was first. */
	cw_os_socket_close(&fresh);
	return seen.fd;
}

bool cw_os_socket_poke(struct cw_socket *from, uint64_t address)
{
	struct sockaddr_un name = spell(address);
	int fd = sender(from);

	return fd && send_nothing(fd, &name, ADDRESS_SIZE);
}

/* It can fail only if the socket is readable already. */
void cw_os_socket_poke_self(struct cw_socket socket)
{
	struct sockaddr_un name;
	socklen_t size = sizeof(name);

	if (cw_os_socket_kept(socket) && !getsockname(socket.fd, (struct sockaddr *)&name, &size))
		send_nothing(socket.fd, &name, size);
}

bool cw_os_socket_readable(struct cw_socket socket)
{
	struct pollfd wanted = { .fd = socket.fd, .events = POLLIN };

	return syscall(SYS_ppoll, &wanted, 1, &(struct timespec){ 0 }, NULL, 0) > 0;
}

void cw_os_socket_drain(struct cw_socket socket)
{
	struct iovec byte = { &(char){ 0 }, 1 };
	struct mmsghdr nothing[DRAIN_MAX] = { 0 };

	for (int i = 0; i < DRAIN_MAX && !empty_datagram_wakes(); i++)
		nothing[i].msg_hdr = (struct msghdr){ .msg_iov = &byte, .msg_iovlen = 1 };
	syscall(SYS_recvmmsg, socket.fd, nothing, DRAIN_MAX, MSG_DONTWAIT, NULL);
}

int cw_os_socket_pass(int via, uint64_t address, const void *bytes, size_t size, int fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = { 0 };
	struct sockaddr_un name = spell(address);
	struct msghdr message = { .msg_name = address ? &name : NULL,
				  .msg_namelen = address ? ADDRESS_SIZE : 0,
				  .msg_iov = &(struct iovec){ (void *)bytes, size },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct cmsghdr *header = CMSG_FIRSTHDR(&message);

	header->cmsg_len = CMSG_LEN(sizeof(fd));
	header->cmsg_level = SOL_SOCKET;
	header->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	if (syscall(SYS_sendmsg, via, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
		return cw_minus_errno();
	return 0;
}

int cw_os_socket_take(int from, void *bytes, size_t size)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = { 0 };
	/* Without the padding, into which the kernel would put a second descriptor. */
	struct msghdr message = { .msg_iov = &(struct iovec){ bytes, size },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = CMSG_LEN(sizeof(int)) };
	ssize_t got = syscall(SYS_recvmsg, from, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	const struct cmsghdr *header = got < 0 ? NULL : CMSG_FIRSTHDR(&message);
	int fd;

	if (!header || header->cmsg_type != SCM_RIGHTS || header->cmsg_len != CMSG_LEN(sizeof(fd)))
		return -ENOMSG;
	memcpy(&fd, CMSG_DATA(header), sizeof(fd));
	if (got == (ssize_t)size)
		return fd;
	syscall(SYS_close, fd);
	return -ENOMSG;
}

bool cw_os_socket_await(int from, uint64_t deadline)
{
	uint64_t now = cw_os_now_ns(), left = deadline - MIN(now, deadline);
	struct timespec most = { left / (1000 * CW_MS), left % (1000 * CW_MS) };
	struct pollfd wanted = { .fd = from, .events = POLLIN };

	return syscall(SYS_ppoll, &wanted, 1, &most, NULL, 0) > 0;
}

uint64_t cw_os_network(void)
{
	struct stat status;

	return stat("/proc/thread-self/ns/net", &status) ? 0 : status.st_ino;
}
