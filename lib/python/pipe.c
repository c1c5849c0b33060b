/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the package needs to know of multiprocessing's descriptors. */
#include "module.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/vfs.h>
#include <unistd.h>

/* A pipe or a socket pair. Python's socket objects cannot tell without changing the descriptor. */
static bool is_local(int fd)
{
	struct sockaddr address;
	socklen_t here = sizeof(address), there = sizeof(address);

	if (getsockname(fd, &address, &here) || getpeername(fd, &address, &there))
		return errno == ENOTSOCK;
	return here == sizeof(sa_family_t) && there == sizeof(sa_family_t);
}

static PyObject *is_pipe(PyObject *Py_UNUSED(module), PyObject *file)
{
	int fd = PyObject_AsFileDescriptor(file);

	return fd < 0 ? NULL : PyBool_FromLong(is_local(fd));
}

/* A named pipe is neither, since it can get a new reader. */
static long file_system(int fd)
{
	struct statfs status;

	return fstatfs(fd, &status) ? 0 : status.f_type;
}

static int reopen(int fd, int mode)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	return open(path, mode | O_NONBLOCK | O_CLOEXEC);
}

static bool has_no_reader(int writer)
{
	struct pollfd event = { writer };

	return poll(&event, 1, 0) == 1 && event.revents & (POLLERR | POLLHUP);
}

/* What is in the pipe that @writer keeps, if nobody can read it any more. */
static PyObject *salvage(int writer)
{
	int reader = writer >= 0 && has_no_reader(writer) ? reopen(writer, O_RDONLY) : -1;
	int size = reader < 0 ? 0 : fcntl(reader, F_GETPIPE_SZ);
	char *bytes = size > 0 ? PyMem_Malloc(size) : NULL;
	ssize_t got = bytes ? read(reader, bytes, size) : 0;
	PyObject *result = PyBytes_FromStringAndSize(bytes, got < 0 ? 0 : got);

	PyMem_Free(bytes);
	if (reader >= 0)
		close(reader);
	return result;
}

static PyObject *close_pipe(int fd)
{
	int writer = reopen(fd, O_WRONLY);
	PyObject *lost = close(fd) ? PyErr_SetFromErrno(PyExc_OSError) : salvage(writer);

	if (writer >= 0)
		close(writer);
	return lost;
}

/* Whether an epoll instance has a file: 1, 0, or -1 if there is no telling. */
static int watches(int epoll)
{
	char text[512];
	ssize_t got = -1;
	int info;

	snprintf(text, sizeof(text), "/proc/thread-self/fdinfo/%d", epoll);
	info = open(text, O_RDONLY | O_CLOEXEC);
	if (info >= 0) {
		got = read(info, text, sizeof(text));
		close(info);
	}
	return got <= 0 ? -1 : memmem(text, got, "tfd:", 4) != NULL;
}

/* epoll forgets a file with its last descriptor in any process, and does not keep it open. */
static PyObject *close_socket(int fd, int waiting)
{
	char *bytes = PyMem_Malloc(waiting);
	ssize_t got = bytes ? recv(fd, bytes, waiting, MSG_PEEK | MSG_DONTWAIT) : 0;
	int epoll = epoll_create1(EPOLL_CLOEXEC);
	bool watched = epoll >= 0 &&
		       !epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ 0 }) &&
		       watches(epoll) == 1;
	PyObject *lost;

	if (close(fd))
		lost = PyErr_SetFromErrno(PyExc_OSError);
	else
		lost = PyBytes_FromStringAndSize(bytes,
						 watched && got > 0 && !watches(epoll) ? got : 0);
	if (epoll >= 0)
		close(epoll);
	PyMem_Free(bytes);
	return lost;
}

/*
 * Close a descriptor, and give the bytes in it that nobody can read any more. The GIL is kept, here
 * and below, so that no fork inherits a writer that is open only for a look.
 */
static PyObject *close_end(PyObject *Py_UNUSED(module), PyObject *file)
{
	int fd = PyObject_AsFileDescriptor(file), waiting = 0;
	long kind;

	if (fd < 0)
		return NULL;
	kind = !ioctl(fd, FIONREAD, &waiting) && waiting > 0 ? file_system(fd) : 0;
	if (kind == PIPEFS_MAGIC)
		return close_pipe(fd);
	if (kind == SOCKFS_MAGIC && is_local(fd))
		return close_socket(fd, waiting);
	return close(fd) ? PyErr_SetFromErrno(PyExc_OSError) : PyBytes_FromString("");
}

/*
 * At least as many bytes as were written to a pipe or a socket pair and not read; -1 if they have
 * no reader left; None if there is no telling. A pipe's descriptor may be an O_PATH one.
 */
static PyObject *unread(PyObject *Py_UNUSED(module), PyObject *file)
{
	int fd = PyObject_AsFileDescriptor(file), writer = fd, waiting = -1;
	long kind;
	bool known;

	if (fd < 0)
		return NULL;
	kind = file_system(fd);
	if (kind == PIPEFS_MAGIC && fcntl(fd, F_GETFL) & O_PATH)
		writer = reopen(fd, O_WRONLY);
	known = writer >= 0 && (kind == PIPEFS_MAGIC || kind == SOCKFS_MAGIC) &&
		(has_no_reader(writer) ||
		 !ioctl(writer, kind == PIPEFS_MAGIC ? FIONREAD : SIOCOUTQ, &waiting));
	if (writer >= 0 && writer != fd)
		close(writer);
	return known ? PyLong_FromLong(waiting) : Py_NewRef(Py_None);
}

PyMethodDef cw_pipe_functions[] = {
	{ "is_pipe", is_pipe, METH_O },
	{ "close_end", close_end, METH_O },
	{ "unread", unread, METH_O },
	{ NULL },
};
