/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* _core.Pending: a handle on a set of pending counts, which is closed with the object. */
#include "module.h"

static void close_handle(void *set)
{
	cow_pending_close(set);
}

static int to_u32(PyObject *number, void *out)
{
	PyObject *index = PyNumber_Index(number);
	long long value = index ? PyLong_AsLongLong(index) : -1;

	Py_XDECREF(index);
	if (!PyErr_Occurred() && (value < 0 || value > UINT32_MAX))
		PyErr_Format(PyExc_ValueError, "%lld is out of range for a node or count", value);
	*(uint32_t *)out = value;
	return !PyErr_Occurred();
}

/* @nodes is a list of (largest pending count, largest dead count, claimable). */
static int create(cow_region *region, const char *name, PyObject *nodes, cow_pending **out)
{
	cow_pending_layout *layout = NULL;
	int err = cow_pending_layout_new(&layout);

	for (Py_ssize_t i = 0; !err && i < PyList_Size(nodes); i++) {
		uint32_t pending, dead;
		int claimable;

		if (!PyArg_ParseTuple(PyList_GetItem(nodes, i), "O&O&p", to_u32, &pending, to_u32,
				      &dead, &claimable))
			err = -ECANCELED;
		else if (claimable)
			err = cow_pending_layout_add_claimable(layout, pending, NULL);
		else
			err = cow_pending_layout_add(layout, pending, dead, NULL);
	}
	if (!err)
		WAITING(0, err, cow_pending_create(region, name, layout, out));
	cow_pending_layout_free(layout);
	return err;
}

/* From a list of nodes, as a clone of another set, or with neither by name. */
static PyObject *pending_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
	PyObject *region, *from = Py_None;
	const char *name;
	cow_pending *set;
	int err;

	if (!PyArg_ParseTuple(args, "O!s|O", cw_region_type, &region, &name, &from))
		return NULL;
	if (Py_IS_TYPE(from, type))
		WAITING(0, err, cow_pending_clone(cw_handle_of(from), name, &set));
	else if (PyList_Check(from))
		err = create(cw_handle_of(region), name, from, &set);
	else
		WAITING(0, err, cow_pending_open(cw_handle_of(region), name, &set));
	return err ? cw_raise(err) : cw_object_new(type, set, close_handle);
}

static Py_ssize_t pending_length(PyObject *self)
{
	return cow_pending_nodes(cw_handle_of(self));
}

struct call {
	cow_pending *set;
	cow_node node;
	uint32_t number, dead;
	struct cow_counts counts;
};

static PyObject *counts_tuple(int err, const struct cow_counts *counts)
{
	if (err)
		return cw_raise(err);
	return Py_BuildValue("IIiN", counts->pending, counts->dead, counts->state,
			     PyBool_FromLong(counts->became_ready));
}

static int parse(PyObject *self, PyObject *args, struct call *call)
{
	*call = (struct call){ cw_handle_of(self) };
	return PyArg_ParseTuple(args, "O&|O&O&", to_u32, &call->node, to_u32, &call->number, to_u32,
				&call->dead);
}

/* A method that passes its node, and the arguments given, to the function of the same name. */
#define COUNTING(name, ...)                                                              \
	static PyObject *pending_##name(PyObject *self, PyObject *args)                  \
	{                                                                                \
		struct call call;                                                        \
		int err;                                                                 \
                                                                                         \
		if (!parse(self, args, &call))                                           \
			return NULL;                                                     \
		WAITING(0, err, cow_pending_##name(call.set, call.node, ##__VA_ARGS__)); \
		return counts_tuple(err, &call.counts);                                  \
	}

COUNTING(get, &call.counts)
COUNTING(decrement, call.number, &call.counts)
COUNTING(increment_dead, &call.counts)
COUNTING(mark_live, &call.counts)
COUNTING(activate, call.number, &call.counts)
COUNTING(deliver, call.number, call.dead, &call.counts)
COUNTING(set, call.number)
COUNTING(start)
COUNTING(complete)
COUNTING(claim, call.number)

static PyObject *pending_input(PyObject *self, PyObject *args)
{
	enum cow_input_state state;
	struct call call;
	int err;

	if (!parse(self, args, &call))
		return NULL;
	WAITING(0, err, cow_pending_input(call.set, call.node, call.number, &state));
	return err ? cw_raise(err) : PyLong_FromLong(state);
}

static int try_wait(void *arg, int timeout_ms)
{
	struct call *call = arg;

	return cow_pending_wait(call->set, call->node, call->number, timeout_ms, &call->counts);
}

static PyObject *pending_wait(PyObject *self, PyObject *args)
{
	struct call call = { cw_handle_of(self) };
	PyObject *seconds;

	if (!PyArg_ParseTuple(args, "O&O&O", to_u32, &call.node, to_u32, &call.number, &seconds))
		return NULL;
	return counts_tuple(cw_wait(seconds, try_wait, &call), &call.counts);
}

static PyMethodDef methods[] = {
	{ "get", pending_get, METH_VARARGS },
	{ "decrement", pending_decrement, METH_VARARGS },
	{ "increment_dead", pending_increment_dead, METH_VARARGS },
	{ "mark_live", pending_mark_live, METH_VARARGS },
	{ "activate", pending_activate, METH_VARARGS },
	{ "deliver", pending_deliver, METH_VARARGS },
	{ "set", pending_set, METH_VARARGS },
	{ "start", pending_start, METH_VARARGS },
	{ "complete", pending_complete, METH_VARARGS },
	{ "claim", pending_claim, METH_VARARGS },
	{ "input", pending_input, METH_VARARGS },
	{ "wait", pending_wait, METH_VARARGS },
	{ "watch", cw_pending_watch, METH_VARARGS },
	{ NULL },
};

static PyType_Slot slots[] = {
	{ Py_tp_new, pending_new },
	{ Py_tp_dealloc, cw_object_dealloc },
	{ Py_tp_methods, methods },
	{ Py_sq_length, pending_length },
	{ 0 },
};

PyType_Spec cw_pending_spec = { "cowshm._core.Pending", sizeof(struct object), 0, FINAL_TYPE,
				slots };
