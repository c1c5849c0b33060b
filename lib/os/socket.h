/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Datagram sockets that only make each other readable. Their addresses are abstract: each belongs
 * to one network namespace, and ends with its socket. Nothing here waits, raises SIGPIPE or is a
 * cancellation point.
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

/* A number for the calling thread's network namespace, or 0 if there is no telling. */
uint64_t cw_os_network(void);

#endif
