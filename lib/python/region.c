/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* _core.Region: one open of a region, which lasts as long as the object. */
#include "module.h"

#include <sys/prctl.h>

static void close_handle(void *region)
{
	cow_region_close(region);
}

static PyObject *region_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
	cow_region *region;
	const char *name;
	unsigned flags, group = 0, mode = 0;
	size_t limit;
	bool grouped;
	int err;

	if (!PyArg_ParseTuple(args, "yO&I|II", &name, cw_to_size, &limit, &flags, &group, &mode))
		return NULL;
	grouped = PyTuple_Size(args) > 3;
	WAITING(BULK_SIZE, err,
		grouped ? cow_region_open_group(name, limit, flags, group, mode, &region) :
			  cow_region_open(name, limit, flags, &region));
	return err ? cw_raise(err) : cw_object_new(type, region, close_handle);
}

static PyObject *region_name(PyObject *self, void *Py_UNUSED(closure))
{
	return PyUnicode_DecodeFSDefault(cow_region_name(cw_handle_of(self)));
}

static PyObject *region_owns(PyObject *self, PyObject *args)
{
	PyObject *buffer;

	if (!PyArg_ParseTuple(args, "O!", cw_buffer_type, &buffer))
		return NULL;
	return PyBool_FromLong(cow_region_of(cw_handle_of(buffer)) == cw_handle_of(self));
}

static PyObject *region_stat(PyObject *self, PyObject *args)
{
	uint64_t value;
	int which, err;

	if (!PyArg_ParseTuple(args, "i", &which))
		return NULL;
	UNLOCKED(err = cow_region_stat(cw_handle_of(self), which, &value));
	return err ? cw_raise(err) : PyLong_FromUnsignedLongLong(value);
}

static PyObject *region_set(PyObject *self, PyObject *args)
{
	size_t value;
	int which;

	if (!PyArg_ParseTuple(args, "iO&", &which, cw_to_size, &value))
		return NULL;
	return cw_done(cow_region_set(cw_handle_of(self), which, value));
}

static PyObject *run_unlocked(PyObject *self, int (*call)(cow_region *region))
{
	int err;

	WAITING(BULK_SIZE, err, call(cw_handle_of(self)));
	return cw_done(err);
}

static PyObject *region_trim(PyObject *self, PyObject *Py_UNUSED(args))
{
	return run_unlocked(self, cow_region_trim);
}

static PyObject *region_check(PyObject *self, PyObject *Py_UNUSED(args))
{
	return run_unlocked(self, cow_region_check);
}

static int allocate(cow_region *region, size_t size, unsigned flags, const void *from, size_t total,
		    cow_buf **out)
{
	int err = cow_alloc(region, size, flags, out);
	void *to;

	if (err || !from)
		return err;
	if ((err = cow_mutable_data(*out, &to)) || (err = cow_copy_part(to, from, size, total)))
		cow_release(*out);
	return err;
}

static PyObject *region_alloc(PyObject *self, PyObject *args)
{
	void *from = NULL;
	unsigned flags;
	cow_buf *buf;
	size_t size, total = 0;
	int err;

	if (!PyArg_ParseTuple(args, "O&I|O&O&", cw_to_size, &size, &flags, cw_to_address, &from,
			      cw_to_size, &total))
		return NULL;
	WAITING(size, err, allocate(cw_handle_of(self), size, flags, from, total, &buf));
	return cw_buffer_new(err, &buf);
}

static PyObject *region_redeem(PyObject *self, PyObject *bytes)
{
	cow_ticket ticket;
	Py_ssize_t size;
	cow_buf *buf;
	char *data;
	int err;

	if (PyBytes_AsStringAndSize(bytes, &data, &size))
		return NULL;
	if (size != sizeof(ticket))
		return PyErr_Format(PyExc_ValueError, "%zd bytes are not a ticket", size);
	memcpy(&ticket, data, sizeof(ticket));
	WAITING(0, err, cow_import(cw_handle_of(self), &ticket, &buf));
	return cw_buffer_new(err, &buf);
}

static PyObject *region_open_scope(PyObject *self, PyObject *Py_UNUSED(args))
{
	uint64_t scope;
	int err;

	WAITING(0, err, cow_scope_open(cw_handle_of(self), &scope));
	return err ? cw_raise(err) : PyLong_FromUnsignedLongLong(scope);
}

static PyObject *region_close_scope(PyObject *self, PyObject *number)
{
	size_t scope;
	int err;

	if (!cw_to_size(number, &scope))
		return NULL;
	WAITING(0, err, cow_scope_close(cw_handle_of(self), scope));
	return cw_done(err);
}

struct lookup {
	cow_region *region;
	const char *name;
	uint64_t version;
	PyObject *create, *made; /* kept, should publishing it have to be tried again */
	cow_buf *buf;
	cow_region *into; /* for a copy, if @region is only inspected */
};

static int try_newer(void *arg, int timeout_ms)
{
	struct lookup *job = arg;

	if (job->into)
		return cow_peek_copy(job->region, job->name, &job->version, timeout_ms, job->into,
				     &job->buf);
	return cow_lookup_newer(job->region, job->name, &job->version, timeout_ms, &job->buf);
}

static PyObject *region_lookup(PyObject *self, PyObject *args)
{
	struct lookup job = { cw_handle_of(self) };
	PyObject *seconds, *buffer, *into = NULL;

	if (!PyArg_ParseTuple(args, "sO&O|O!", &job.name, cw_to_size, &job.version, &seconds,
			      Py_TYPE(self), &into))
		return NULL;
	job.into = into ? cw_handle_of(into) : NULL;
	buffer = cw_buffer_new(cw_wait(seconds, try_newer, &job), &job.buf);
	return Py_BuildValue("NK", buffer, job.version);
}

/* The callback's exception stays pending in this thread, and is what the caller gets. */
static int call_create(cow_region *Py_UNUSED(region), void *arg, cow_buf **out)
{
	PyGILState_STATE state = PyGILState_Ensure();
	struct lookup *job = arg;
	int err = -ECANCELED;

	if (!job->made)
		job->made = PyObject_CallNoArgs(job->create);
	if (job->made && Py_IS_TYPE(job->made, cw_buffer_type))
		WAITING(0, err, cow_clone(cw_handle_of(job->made), out));
	else if (job->made)
		PyErr_SetString(PyExc_TypeError, "the callback must return a Buffer");
	PyGILState_Release(state);
	return err;
}

static int try_create(void *arg, int timeout_ms)
{
	struct lookup *job = arg;

	return cow_lookup_or_create(job->region, job->name, call_create, job, timeout_ms,
				    &job->buf);
}

static PyObject *region_lookup_or_create(PyObject *self, PyObject *args)
{
	struct lookup job = { cw_handle_of(self) };
	PyObject *seconds;
	int err;

	if (!PyArg_ParseTuple(args, "sOO", &job.name, &job.create, &seconds))
		return NULL;
	err = cw_wait(seconds, try_create, &job);
	Py_XDECREF(job.made);
	return cw_buffer_new(err, &job.buf);
}

static PyObject *region_unpublish(PyObject *self, PyObject *args)
{
	const char *name;
	int err;

	if (!PyArg_ParseTuple(args, "s", &name))
		return NULL;
	WAITING(BULK_SIZE, err, cow_unpublish(cw_handle_of(self), name));
	return cw_done(err);
}

static int add_name(const struct cow_name_info *info, void *list)
{
	return cw_append(list, PyUnicode_DecodeFSDefault(info->name));
}

static PyObject *region_names(PyObject *self, PyObject *Py_UNUSED(args))
{
	PyObject *list = PyList_New(0);
	int err = list ? cow_list(cw_handle_of(self), add_name, list) : 0;

	if (!err)
		return list;
	Py_DECREF(list);
	return cw_raise(err);
}

static PyMethodDef methods[] = {
	{ "owns", region_owns, METH_VARARGS },
	{ "stat", region_stat, METH_VARARGS },
	{ "set", region_set, METH_VARARGS },
	{ "trim", region_trim, METH_NOARGS },
	{ "check", region_check, METH_NOARGS },
	{ "alloc", region_alloc, METH_VARARGS },
	{ "copy_array", cw_region_copy_array, METH_O },
	{ "redeem", region_redeem, METH_O },
	{ "open_scope", region_open_scope, METH_NOARGS },
	{ "close_scope", region_close_scope, METH_O },
	{ "lookup", region_lookup, METH_VARARGS },
	{ "lookup_or_create", region_lookup_or_create, METH_VARARGS },
	{ "watch", cw_region_watch, METH_VARARGS },
	{ "unpublish", region_unpublish, METH_VARARGS },
	{ "names", region_names, METH_NOARGS },
	{ "bundle", cw_region_bundle, METH_VARARGS },
	{ "strings", cw_region_strings, METH_O },
	{ "load", cw_region_load, METH_VARARGS },
	{ NULL },
};

static PyGetSetDef attributes[] = { { "name", region_name }, { NULL } };

static PyType_Slot slots[] = {
	{ Py_tp_new, region_new },
	{ Py_tp_dealloc, cw_object_dealloc },
	{ Py_tp_methods, methods },
	{ Py_tp_getset, attributes },
	{ 0 },
};

PyType_Spec cw_region_spec = { "cowshm._core.Region", sizeof(struct object), 0, FINAL_TYPE, slots };

static PyObject *remove_region(PyObject *Py_UNUSED(module), PyObject *args)
{
	const char *name;

	return PyArg_ParseTuple(args, "y", &name) ? cw_done(cow_region_remove(name)) : NULL;
}

static PyObject *dumpable(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
	return PyBool_FromLong(prctl(PR_GET_DUMPABLE) == 1);
}

PyMethodDef cw_region_functions[] = {
	{ "dumpable", dumpable, METH_NOARGS },
	{ "remove_region", remove_region, METH_VARARGS },
	{ NULL },
};
