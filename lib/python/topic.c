/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* _core.Topic and _core.Subscription: handles that are closed with their objects. */
#include "module.h"

struct topic {
	struct object object;
	bool publishes;
};

static void close_topic(void *topic)
{
	cow_topic_close(topic);
}

static void abort_topic(void *topic)
{
	cow_topic_abort(topic);
}

static void close_subscription(void *subscription)
{
	cow_subscription_close(subscription);
}

static PyObject *topic_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
	cow_topic *topic;
	PyObject *region;
	const char *name;
	size_t capacity;
	int err;

	if (!PyArg_ParseTuple(args, "O!sO&", cw_region_type, &region, &name, cw_to_size, &capacity))
		return NULL;
	WAITING(BULK_SIZE, err, cow_topic_open(cw_handle_of(region), name, capacity, 0, &topic));
	return err ? cw_raise(err) : cw_object_new(type, topic, close_topic);
}

static PyObject *topic_publisher(PyObject *self, PyObject *Py_UNUSED(args))
{
	PyObject *other;
	cow_topic *topic;
	int err;

	WAITING(0, err, cow_topic_reopen(cw_handle_of(self), COW_PUBLISHER, &topic));
	other = err ? cw_raise(err) : cw_object_new(Py_TYPE(self), topic, close_topic);
	if (other)
		((struct topic *)other)->publishes = true;
	return other;
}

static PyObject *topic_publishes(PyObject *self, void *Py_UNUSED(closure))
{
	return PyBool_FromLong(((struct topic *)self)->publishes);
}

static PyObject *topic_subscribe(PyObject *self, PyObject *args)
{
	cow_subscription *subscription;
	size_t depth, last;
	int drop, err;

	if (!PyArg_ParseTuple(args, "O&pO&", cw_to_size, &depth, &drop, cw_to_size, &last))
		return NULL;
	WAITING(0, err,
		cow_subscribe(cw_handle_of(self), depth, drop ? COW_DROP_OLDEST : COW_WAIT, last,
			      &subscription));
	return err ? cw_raise(err) :
		     cw_object_new(cw_subscription_type, subscription, close_subscription);
}

static PyObject *topic_set_history(PyObject *self, PyObject *number)
{
	size_t count;

	if (!cw_to_size(number, &count))
		return NULL;
	return cw_done(cow_topic_set_history(cw_handle_of(self), count));
}

struct transfer {
	void *handle;
	cow_buf *buf;
};

static int try_publish(void *arg, int timeout_ms)
{
	struct transfer *job = arg;

	return cow_topic_publish(job->handle, job->buf, 0, timeout_ms);
}

/* It takes the handle of a Buffer that was never mapped. */
static PyObject *topic_push(PyObject *self, PyObject *args)
{
	PyObject *buffer, *seconds;
	int err;

	if (!PyArg_ParseTuple(args, "O!O", cw_buffer_type, &buffer, &seconds))
		return NULL;
	err = cw_wait(seconds, try_publish,
		      &(struct transfer){ cw_handle_of(self), cw_handle_of(buffer) });
	if (!err)
		cw_buffer_forget(buffer);
	return cw_done(err);
}

/* Threads may still be using the handle, so it too is only given up with the object. */
static PyObject *topic_fail(PyObject *self, PyObject *Py_UNUSED(args))
{
	((struct object *)self)->close = abort_topic;
	Py_RETURN_NONE;
}

static PyObject *topic_stat(PyObject *self, PyObject *Py_UNUSED(args))
{
	struct cow_topic_info info;
	int err;

	WAITING(BULK_SIZE, err, cow_topic_stat(cw_handle_of(self), &info, NULL, 0));
	if (err)
		return cw_raise(err);
	return Py_BuildValue("{sKsKsKsKsKsK}", "capacity", info.capacity, "history", info.history,
			     "published", info.published, "kept", info.kept, "publishers",
			     info.publishers, "subscribers", info.subscribers);
}

static PyMethodDef topic_methods[] = {
	{ "publisher", topic_publisher, METH_NOARGS },
	{ "subscribe", topic_subscribe, METH_VARARGS },
	{ "set_history", topic_set_history, METH_O },
	{ "push", topic_push, METH_VARARGS },
	{ "fail", topic_fail, METH_NOARGS },
	{ "stat", topic_stat, METH_NOARGS },
	{ "watch_room", cw_topic_watch_room, METH_NOARGS },
	{ NULL },
};

static PyGetSetDef topic_attributes[] = { { "publishes", topic_publishes }, { NULL } };

static PyType_Slot topic_slots[] = {
	{ Py_tp_new, topic_new },
	{ Py_tp_dealloc, cw_object_dealloc },
	{ Py_tp_methods, topic_methods },
	{ Py_tp_getset, topic_attributes },
	{ 0 },
};

PyType_Spec cw_topic_spec = { "cowshm._core.Topic", sizeof(struct topic), 0, FINAL_TYPE,
			      topic_slots };

static int try_receive(void *arg, int timeout_ms)
{
	struct transfer *job = arg;

	return cow_subscription_receive(job->handle, timeout_ms, &job->buf, NULL);
}

static PyObject *subscription_pop(PyObject *self, PyObject *seconds)
{
	struct transfer job = { cw_handle_of(self) };

	return cw_buffer_new(cw_wait(seconds, try_receive, &job), &job.buf);
}

/* Of the last end that pop() has reported. */
static PyObject *subscription_lost(PyObject *self, PyObject *Py_UNUSED(args))
{
	struct cow_subscription_info info;
	int err = cow_subscription_stat(cw_handle_of(self), &info);

	return err ? cw_raise(err) : PyBool_FromLong(info.cut_short);
}

static PyObject *subscription_stat(PyObject *self, PyObject *Py_UNUSED(args))
{
	struct cow_subscription_info info;
	int err = cow_subscription_stat(cw_handle_of(self), &info);

	if (err)
		return cw_raise(err);
	return Py_BuildValue("{sKsKsKsK}", "depth", info.depth, "lag", info.lag, "dropped",
			     info.dropped, "position", info.position);
}

static PyMethodDef subscription_methods[] = {
	{ "pop", subscription_pop, METH_O },
	{ "lost", subscription_lost, METH_NOARGS },
	{ "stat", subscription_stat, METH_NOARGS },
	{ "watch_item", cw_subscription_watch_item, METH_NOARGS },
	{ NULL },
};

static PyType_Slot subscription_slots[] = {
	{ Py_tp_dealloc, cw_object_dealloc },
	{ Py_tp_methods, subscription_methods },
	{ 0 },
};

PyType_Spec cw_subscription_spec = { "cowshm._core.Subscription", sizeof(struct object), 0,
				     FINAL_TYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
				     subscription_slots };
