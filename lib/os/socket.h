/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Datagram sockets that make each other readable, or pass a descriptor. Their addresses are
 * abstract: each belongs to one network namespace, and ends with its socket. Nothing here raises
 * SIGPIPE or is a cancellation point, and only cw_os_socket_await() waits.
 */
#ifndef CW_OS_SOCKET_H
#define CW_OS_SOCKET_H

#include "os/util.h"

/* All zero if there is none. */
struct cw_socket {
	_Alignas(8) int fd;
	uint32_t inode;
};

int cw_os_socket_open(struct cw_socket *socket);
/* Whether the descriptor is still this socket. Programs close those that they do not know. */
bool cw_os_socket_kept(struct cw_socket socket);
void cw_os_socket_close(struct cw_socket *socket);

/* -EADDRINUSE if another has the address. */
int cw_os_socket_bind(struct cw_socket socket, uint64_t address);
/* Give it an address that the kernel chooses. */
int cw_os_socket_bind_any(struct cw_socket socket);

/* Make the socket at @address readable, through *@from, which is opened if need be. */
bool cw_os_socket_poke(struct cw_socket *from, uint64_t address);
/* Make a bound socket readable. */
void cw_os_socket_poke_self(struct cw_socket socket);
bool cw_os_socket_readable(struct cw_socket socket);
/* Undo the pokes so far. */
void cw_os_socket_drain(struct cw_socket socket);

/* Send bytes and a copy of @fd to @address, or with 0 to the peer of @via. */
int cw_os_socket_pass(int via, uint64_t address, const void *bytes, size_t size, int fd);
/* Receive a message, and give its descriptor. It is dropped unless it has one and @size bytes. */
int cw_os_socket_take(int from, void *bytes, size_t size);
/* Whether a message or the end has come by @deadline. A signal cuts the wait short. */
bool cw_os_socket_await(int from, uint64_t deadline);

/* A number for the calling thread's network namespace, or 0 if there is no telling. */
uint64_t cw_os_network(void);

#endif
