/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* _core.Queue: a handle on a queue, which is closed with the object. */
#include "module.h"

static void close_handle(void *queue)
{
	cow_queue_close(queue);
}

static void abort_handle(void *queue)
{
	cow_queue_abort(queue);
}

static PyObject *queue_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
	cow_queue *queue;
	PyObject *region;
	const char *name;
	size_t capacity;
	unsigned roles;
	int err;

	if (!PyArg_ParseTuple(args, "O!sO&I", cw_region_type, &region, &name, cw_to_size, &capacity,
			      &roles))
		return NULL;
	WAITING(BULK_SIZE, err,
		cow_queue_open(cw_handle_of(region), name, capacity, roles, &queue));
	return err ? cw_raise(err) : cw_object_new(type, queue, close_handle);
}

struct transfer {
	cow_queue *queue;
	cow_buf *buf;
};

static int try_push(void *arg, int timeout_ms)
{
	struct transfer *job = arg;

	return cow_queue_push(job->queue, job->buf, 0, timeout_ms);
}

static int try_pop(void *arg, int timeout_ms)
{
	struct transfer *job = arg;

	return cow_queue_pop(job->queue, timeout_ms, &job->buf, NULL);
}

/* It takes the handle of a Buffer that was never mapped. */
static PyObject *queue_push(PyObject *self, PyObject *args)
{
	PyObject *buffer, *seconds;
	int err;

	if (!PyArg_ParseTuple(args, "O!O", cw_buffer_type, &buffer, &seconds))
		return NULL;
	err = cw_wait(seconds, try_push,
		      &(struct transfer){ cw_handle_of(self), cw_handle_of(buffer) });
	if (!err)
		cw_buffer_forget(buffer);
	return cw_done(err);
}

static PyObject *queue_pop(PyObject *self, PyObject *seconds)
{
	struct transfer job = { cw_handle_of(self) };

	return cw_buffer_new(cw_wait(seconds, try_pop, &job), &job.buf);
}

static PyObject *queue_stat(PyObject *self, PyObject *Py_UNUSED(args))
{
	struct cow_queue_info info;
	int err;

	WAITING(BULK_SIZE, err, cow_queue_stat(cw_handle_of(self), &info));
	if (err)
		return cw_raise(err);
	return Py_BuildValue("{sKsKsKsKsKsKsK}", "capacity", info.capacity, "depth", info.depth,
			     "pushed", info.pushed, "producers", info.producers, "consumers",
			     info.consumers, "finished", info.finished, "died", info.died);
}

/* Threads may still be using the handle, so it too is only given up with the object. */
static PyObject *queue_fail(PyObject *self, PyObject *Py_UNUSED(args))
{
	((struct object *)self)->close = abort_handle;
	Py_RETURN_NONE;
}

/* Of the last end that pop() has reported. */
static PyObject *queue_lost(PyObject *self, PyObject *Py_UNUSED(args))
{
	struct cow_queue_info info;
	int err;

	WAITING(0, err, cow_queue_stat(cw_handle_of(self), &info));
	return err ? cw_raise(err) : PyLong_FromUnsignedLongLong(info.lost);
}

static PyMethodDef methods[] = {
	{ "push", queue_push, METH_VARARGS },
	{ "pop", queue_pop, METH_O },
	{ "fail", queue_fail, METH_NOARGS },
	{ "lost", queue_lost, METH_NOARGS },
	{ "stat", queue_stat, METH_NOARGS },
	{ "watch_item", cw_queue_watch_item, METH_NOARGS },
	{ "watch_room", cw_queue_watch_room, METH_NOARGS },
	{ NULL },
};

static PyType_Slot slots[] = {
	{ Py_tp_new, queue_new },
	{ Py_tp_dealloc, cw_object_dealloc },
	{ Py_tp_methods, methods },
	{ 0 },
};

PyType_Spec cw_queue_spec = { "cowshm._core.Queue", sizeof(struct object), 0, FINAL_TYPE, slots };
