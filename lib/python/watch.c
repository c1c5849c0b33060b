/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* _core.Watch: a descriptor to wait on, which is closed with the object. It keeps no handle open.
 */
#include "module.h"

struct watch {
	struct object object;
	uint64_t version; /* of a name: the last one seen */
};

PyTypeObject *cw_watch_type;

static void close_handle(void *watch)
{
	cow_watch_close(watch);
}

static PyObject *watch_new(int err, cow_watch *const *watch)
{
	return err ? cw_raise(err) : cw_object_new(cw_watch_type, *watch, close_handle);
}

/* A method that passes its handle, and the arguments given, to @call. */
#define WATCHING(name, call, ...)                                                          \
	PyObject *name(PyObject *self, PyObject *Py_UNUSED(args))                          \
	{                                                                                  \
		cow_watch *watch;                                                          \
                                                                                           \
		return watch_new(call(cw_handle_of(self), ##__VA_ARGS__, &watch), &watch); \
	}

WATCHING(cw_queue_watch_item, cow_queue_watch, COW_CONSUMER)
WATCHING(cw_queue_watch_room, cow_queue_watch, COW_PRODUCER)
WATCHING(cw_subscription_watch_item, cow_subscription_watch)
WATCHING(cw_topic_watch_room, cow_topic_watch)

/* The nodes come as the bytes of an array of cow_node. */
PyObject *cw_pending_watch(PyObject *self, PyObject *args)
{
	cow_watch *watch;
	Py_buffer nodes;
	int state, err;

	if (!PyArg_ParseTuple(args, "y*i", &nodes, &state))
		return NULL;
	err = cow_pending_watch(cw_handle_of(self), nodes.buf, nodes.len / sizeof(cow_node), state,
				&watch);
	PyBuffer_Release(&nodes);
	return watch_new(err, &watch);
}

PyObject *cw_region_watch(PyObject *self, PyObject *args)
{
	struct watch *made = (struct watch *)cw_object_new(cw_watch_type, NULL, close_handle);
	cow_watch *watch = NULL;
	const char *name;
	int err = -ECANCELED;

	if (!made)
		return NULL;
	if (PyArg_ParseTuple(args, "sO&", &name, cw_to_size, &made->version))
		WAITING(0, err, cow_name_watch(cw_handle_of(self), name, &made->version, &watch));
	made->object.handle = watch;
	if (!err)
		return (PyObject *)made;
	cw_raise(err);
	Py_DECREF(made);
	return NULL;
}

static PyObject *watch_fileno(PyObject *self, PyObject *Py_UNUSED(args))
{
	int fd = cow_watch_fd(cw_handle_of(self));

	return fd < 0 ? cw_raise(fd) : PyLong_FromLong(fd);
}

/* False if it is no good any more, since its handle was closed or the process has forked. */
static PyObject *watch_arm(PyObject *self, PyObject *Py_UNUSED(args))
{
	return PyBool_FromLong(!cow_watch_arm(cw_handle_of(self)));
}

static PyObject *watch_seen(PyObject *self, PyObject *version)
{
	return cw_to_size(version, &((struct watch *)self)->version) ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef methods[] = {
	{ "fileno", watch_fileno, METH_NOARGS },
	{ "arm", watch_arm, METH_NOARGS },
	{ "seen", watch_seen, METH_O },
	{ NULL },
};

static PyType_Slot slots[] = {
	{ Py_tp_dealloc, cw_object_dealloc },
	{ Py_tp_methods, methods },
	{ 0 },
};

PyType_Spec cw_watch_spec = { "cowshm._core.Watch", sizeof(struct watch), 0,
			      FINAL_TYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots };
