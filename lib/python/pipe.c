/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the package needs to know of multiprocessing's descriptors. */
#include "module.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/vfs.h>
#include <unistd.h>

/* A pipe or a socket pair. Python's socket objects cannot tell without changing the descriptor. */
static PyObject *is_pipe(PyObject *Py_UNUSED(module), PyObject *file)
{
	int fd = PyObject_AsFileDescriptor(file);
	struct sockaddr address;
	socklen_t here = sizeof(address), there = sizeof(address);

	if (fd < 0)
		return NULL;
	if (getsockname(fd, &address, &here) || getpeername(fd, &address, &there))
		return PyBool_FromLong(errno == ENOTSOCK);
	return PyBool_FromLong(here == sizeof(sa_family_t) && there == sizeof(sa_family_t));
}

static int reopen(int fd, int mode)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	return open(path, mode | O_NONBLOCK | O_CLOEXEC);
}

/* What is in the pipe that @writer keeps, if nobody can read it any more. */
static PyObject *salvage(int writer)
{
	struct pollfd event = { writer };
	int reader =
		poll(&event, 1, 0) == 1 && event.revents & POLLERR ? reopen(writer, O_RDONLY) : -1;
	int size = reader < 0 ? 0 : fcntl(reader, F_GETPIPE_SZ);
	char *bytes = size > 0 ? PyMem_Malloc(size) : NULL;
	ssize_t got = bytes ? read(reader, bytes, size) : 0;
	PyObject *result = PyBytes_FromStringAndSize(bytes, got < 0 ? 0 : got);

	PyMem_Free(bytes);
	if (reader >= 0)
		close(reader);
	return result;
}

/*
 * Close a descriptor. If it was the last reader of a pipe, give the bytes that are lost with it.
 * The GIL is kept, so that no fork inherits the writer that this needs meanwhile.
 */
static PyObject *close_reader(PyObject *Py_UNUSED(module), PyObject *file)
{
	int fd = PyObject_AsFileDescriptor(file), waiting = 0, writer = -1;
	struct statfs status;
	PyObject *lost;

	if (fd < 0)
		return NULL;
	/* A named pipe can get a new reader. */
	if (!ioctl(fd, FIONREAD, &waiting) && waiting && !fstatfs(fd, &status) &&
	    status.f_type == PIPEFS_MAGIC && (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY)
		writer = reopen(fd, O_WRONLY);
	if (close(fd))
		lost = PyErr_SetFromErrno(PyExc_OSError);
	else
		lost = writer < 0 ? PyBytes_FromString("") : salvage(writer);
	if (writer >= 0)
		close(writer);
	return lost;
}

PyMethodDef cw_pipe_functions[] = {
	{ "is_pipe", is_pipe, METH_O },
	{ "close_reader", close_reader, METH_O },
	{ NULL },
};
