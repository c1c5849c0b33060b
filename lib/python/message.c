/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Reading and writing the messages of a multiprocessing Connection, which in Python takes longer
 * than all else that a small array needs. A message starts with its size: 4 bytes, big-endian, or
 * -1 and then 8 bytes.
 */
#include "module.h"

#include <endian.h>
#include <sys/uio.h>
#include <unistd.h>

/* Asked anew for each system call, since another thread may close the connection. */
static int descriptor_of(PyObject *connection)
{
	static PyObject *name;
	PyObject *number;
	int fd;

	if (!name && !(name = PyUnicode_InternFromString("_handle")))
		return -1;
	number = PyObject_GetAttr(connection, name);
	if (!number)
		return -1;
	fd = number == Py_None ? -1 : PyObject_AsFileDescriptor(number);
	if (number == Py_None)
		PyErr_SetString(PyExc_OSError, "handle is closed");
	Py_DECREF(number);
	return fd;
}

/* After a system call that moved less than all: whether to go on. If not, it has raised. */
static bool may_go_on(ssize_t moved)
{
	if (moved < 0 && errno != EINTR)
		return PyErr_SetFromErrno(PyExc_OSError);
	return !PyErr_CheckSignals();
}

static bool read_all(PyObject *connection, void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		int fd = descriptor_of(connection);
		ssize_t got;

		if (fd < 0)
			return false;
		UNLOCKED(got = read(fd, (char *)bytes + done, size - done));
		if (!got) {
			if (done)
				PyErr_SetString(PyExc_OSError, "got end of file during message");
			else
				PyErr_SetNone(PyExc_EOFError);
			return false;
		}
		done += got > 0 ? got : 0;
		if (done < size && !may_go_on(got))
			return false;
	}
	return true;
}

static PyObject *read_message(PyObject *Py_UNUSED(module), PyObject *connection)
{
	PyObject *message;
	uint32_t brief;
	uint64_t size;

	if (!read_all(connection, &brief, sizeof(brief)))
		return NULL;
	if (brief != UINT32_MAX)
		size = be32toh(brief) > INT32_MAX ? 0 : be32toh(brief);
	else if (read_all(connection, &size, sizeof(size)))
		size = be64toh(size);
	else
		return NULL;
	if (size > PY_SSIZE_T_MAX)
		return PyErr_Format(PyExc_OSError, "bad message length");
	message = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
	if (message && !read_all(connection, PyBytes_AsString(message), size))
		Py_CLEAR(message);
	return message;
}

static bool write_all(PyObject *connection, struct iovec parts[2])
{
	for (;;) {
		int fd = descriptor_of(connection);
		ssize_t put;

		if (fd < 0)
			return false;
		UNLOCKED(put = writev(fd, parts, 2));
		for (size_t i = 0, rest = put > 0 ? put : 0; i < 2; i++) {
			size_t step = rest < parts[i].iov_len ? rest : parts[i].iov_len;

			parts[i].iov_base = (char *)parts[i].iov_base + step;
			parts[i].iov_len -= step;
			rest -= step;
		}
		if (!parts[0].iov_len && !parts[1].iov_len)
			return true;
		if (!may_go_on(put))
			return false;
	}
}

static PyObject *write_message(PyObject *Py_UNUSED(module), PyObject *args)
{
	PyObject *connection;
	Py_buffer message;
	uint32_t head[3];
	bool vast, done;

	if (!PyArg_ParseTuple(args, "Oy*", &connection, &message))
		return NULL;
	vast = message.len > INT32_MAX;
	head[0] = vast ? UINT32_MAX : htobe32(message.len);
	head[1] = htobe32((uint64_t)message.len >> 32);
	head[2] = htobe32(message.len);
	done = write_all(connection,
			 (struct iovec[]){ { head, vast ? 12 : 4 }, { message.buf, message.len } });
	PyBuffer_Release(&message);
	return done ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef cw_message_functions[] = {
	{ "read_message", read_message, METH_O },
	{ "write_message", write_message, METH_VARARGS },
	{ NULL },
};
