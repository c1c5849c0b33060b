/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* _core.Buffer: a handle. Its buffer protocol gives the pointer of cow_map(). */
#include "module.h"
#include "ranges.h"

struct buffer {
	struct object object;
	Py_ssize_t exports;
	struct cw_range range, **set; /* the set that it is in, or NULL */
	bool lazy;		      /* a pinned one that had another holder when it was mapped */
	cow_pin *pin;
	PyObject *on_drop; /* gets the handle and the pin, in a new Buffer, when this one goes */
};

/* Mapped buffers to find by address: COW_SHARED ones, and other COW_PINNED ones. */
static struct cw_range *shared_buffers, *pinned_buffers;

static struct buffer *buffer_of(struct cw_range *range)
{
	return range ? (struct buffer *)((char *)range - offsetof(struct buffer, range)) : NULL;
}

static void close_handle(void *buf)
{
	cow_release(buf);
}

PyObject *cw_buffer_new(int err, cow_buf *const *buf)
{
	return err ? cw_raise(err) : cw_object_new(cw_buffer_type, *buf, close_handle);
}

void cw_buffer_forget(PyObject *self)
{
	struct buffer *buffer = (struct buffer *)self;

	if (buffer->set)
		cw_ranges_remove(buffer->set, &buffer->range);
	buffer->set = NULL;
	buffer->object.handle = NULL;
}

/* If there is no memory for the new Buffer, the buffer is never released: a GPU may be reading it.
 */
static void pass_to_on_drop(struct buffer *buffer, cow_buf *buf)
{
	PyObject *type, *value, *traceback, *result = NULL;
	struct buffer *passed;

	PyErr_Fetch(&type, &value, &traceback);
	passed = (struct buffer *)cw_object_new(cw_buffer_type, NULL, close_handle);
	if (passed) {
		passed->object.handle = buf;
		passed->pin = buffer->pin;
		result = PyObject_CallFunction(buffer->on_drop, "(N)", passed);
	}
	if (!result)
		PyErr_WriteUnraisable(buffer->on_drop);
	Py_XDECREF(result);
	Py_DECREF(buffer->on_drop);
	PyErr_Restore(type, value, traceback);
}

/* This can wait for the GPUs, or for a thread that does. */
static void unpin(cow_pin *pin)
{
	if (pin)
		UNLOCKED(cow_pin_release(pin));
}

static void buffer_dealloc(PyObject *self)
{
	struct buffer *buffer = (struct buffer *)self;
	cow_buf *buf = cw_handle_of(self);

	cw_buffer_forget(self);
	if (buffer->on_drop) {
		pass_to_on_drop(buffer, buf);
	} else {
		unpin(buffer->pin);
		cow_release(buf);
	}
	cw_object_dealloc(self);
}

static int buffer_get(PyObject *self, Py_buffer *view, int flags)
{
	struct buffer *buffer = (struct buffer *)self;
	cow_buf *buf = cw_handle_of(self);
	void *data;
	int err;

	WAITING(0, err, cow_map(buf, &data));
	view->obj = NULL;
	if (err) {
		cw_raise(err);
		return -1;
	}
	if (cow_flags(buf) & (COW_SHARED | COW_PINNED) && !buffer->set) {
		buffer->lazy = cow_is_lazy(buf);
		buffer->set = cow_flags(buf) & COW_SHARED ? &shared_buffers : &pinned_buffers;
		cw_ranges_add(buffer->set, &buffer->range, (uintptr_t)data,
			      (uintptr_t)data + cow_size(buf));
	}
	buffer->exports++;
	return PyBuffer_FillInfo(view, self, data, cow_size(buf), 0, flags);
}

static void buffer_put(PyObject *self, Py_buffer *Py_UNUSED(view))
{
	((struct buffer *)self)->exports--;
}

static Py_ssize_t buffer_length(PyObject *self)
{
	return cow_size(cw_handle_of(self));
}

static PyObject *buffer_kind(PyObject *self, void *Py_UNUSED(closure))
{
	return PyLong_FromLong(cow_kind_of(cw_handle_of(self)));
}

static PyObject *buffer_flags(PyObject *self, void *Py_UNUSED(closure))
{
	return PyLong_FromLong(cow_flags(cw_handle_of(self)));
}

static PyObject *buffer_region_name(PyObject *self, void *Py_UNUSED(closure))
{
	return PyUnicode_DecodeFSDefault(cow_region_name(cow_region_of(cw_handle_of(self))));
}

static PyObject *buffer_address(PyObject *self, PyObject *Py_UNUSED(args))
{
	return PyLong_FromVoidPtr((void *)cow_data(cw_handle_of(self)));
}

static PyObject *buffer_mutable_address(PyObject *self, PyObject *Py_UNUSED(args))
{
	void *data;
	int err;

	WAITING(0, err, cow_mutable_data(cw_handle_of(self), &data));
	return err ? cw_raise(err) : PyLong_FromVoidPtr(data);
}

static PyObject *buffer_clone(PyObject *self, PyObject *Py_UNUSED(args))
{
	cow_buf *clone;
	int err;

	WAITING(0, err, cow_clone(cw_handle_of(self), &clone));
	return cw_buffer_new(err, &clone);
}

/* It gives the handle away, unless a memoryview still shows it. No ndarray may. */
static PyObject *buffer_give(PyObject *self, PyObject *number)
{
	bool shown = ((struct buffer *)self)->exports;
	cow_ticket ticket;
	size_t scope;
	int err;

	if (!cw_to_size(number, &scope))
		return NULL;
	WAITING(0, err, (shown ? cow_export : cow_give)(cw_handle_of(self), scope, &ticket));
	if (err)
		return cw_raise(err);
	if (!shown)
		cw_buffer_forget(self);
	return PyBytes_FromStringAndSize((const char *)&ticket, sizeof(ticket));
}

static PyObject *buffer_publish(PyObject *self, PyObject *args)
{
	const char *name;
	int err;

	if (!PyArg_ParseTuple(args, "s", &name))
		return NULL;
	WAITING(BULK_SIZE, err, cow_publish(cw_handle_of(self), name));
	return cw_done(err);
}

static PyObject *buffer_watch(PyObject *self, PyObject *on_drop)
{
	struct buffer *buffer = (struct buffer *)self;

	if (!buffer->on_drop)
		buffer->on_drop = Py_NewRef(on_drop);
	Py_RETURN_NONE;
}

static PyObject *buffer_pin(PyObject *self, PyObject *args)
{
	struct buffer *buffer = (struct buffer *)self;
	cow_pin *pin = NULL;
	int device, err = 0;

	if (!PyArg_ParseTuple(args, "i", &device))
		return NULL;
	/* It may wait for work on the GPUs that only another thread can bring to an end. */
	if (!buffer->pin)
		WAITING(BULK_SIZE, err, cow_pin_gpu(cw_handle_of(self), device, &pin));
	if (buffer->pin)
		unpin(pin); /* another thread may have been quicker */
	else
		buffer->pin = pin;
	return cw_done(err);
}

static PyObject *buffer_pinned(PyObject *self, void *Py_UNUSED(closure))
{
	return PyBool_FromLong(((struct buffer *)self)->pin != NULL);
}

static PyObject *buffer_lazy(PyObject *self, void *Py_UNUSED(closure))
{
	return PyBool_FromLong(((struct buffer *)self)->lazy);
}

static PyMethodDef methods[] = {
	{ "address", buffer_address, METH_NOARGS },
	{ "mutable_address", buffer_mutable_address, METH_NOARGS },
	{ "clone", buffer_clone, METH_NOARGS },
	{ "give", buffer_give, METH_O },
	{ "publish", buffer_publish, METH_VARARGS },
	{ "watch", buffer_watch, METH_O },
	{ "pin", buffer_pin, METH_VARARGS },
	{ "matches_file", cw_buffer_matches_file, METH_VARARGS },
	{ "equals", cw_buffer_equals, METH_O },
	{ "describe", cw_buffer_describe, METH_VARARGS },
	{ "layout", cw_buffer_layout, METH_NOARGS },
	{ "plain_array", cw_buffer_plain_array, METH_NOARGS },
	{ "entries", cw_buffer_entries, METH_NOARGS },
	{ "label", cw_buffer_label, METH_VARARGS },
	{ "extra", cw_buffer_extra, METH_NOARGS },
	{ "unbundle", cw_buffer_unbundle, METH_NOARGS },
	{ "string", cw_buffer_string, METH_O },
	{ "string_count", cw_buffer_string_count, METH_NOARGS },
	{ NULL },
};

static PyGetSetDef attributes[] = {
	{ "kind", buffer_kind },
	{ "flags", buffer_flags },
	{ "pinned", buffer_pinned },
	{ "lazy", buffer_lazy },
	{ "region_name", buffer_region_name },
	{ NULL },
};

static PyType_Slot slots[] = {
	{ Py_tp_dealloc, buffer_dealloc },
	{ Py_tp_methods, methods },
	{ Py_tp_getset, attributes },
	{ Py_sq_length, buffer_length },
	{ Py_bf_getbuffer, buffer_get },
	{ Py_bf_releasebuffer, buffer_put },
	{ 0 },
};

PyType_Spec cw_buffer_spec = { "cowshm._core.Buffer", sizeof(struct buffer), 0,
			       FINAL_TYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots };

int cw_parse_range(PyObject *args, void **address, size_t *size)
{
	return PyArg_ParseTuple(args, "O&O&", cw_to_address, address, cw_to_size, size);
}

static PyObject *slice_at(PyObject *Py_UNUSED(module), PyObject *args)
{
	cow_buf *buf;
	void *address;
	size_t size;
	int err;

	if (!cw_parse_range(args, &address, &size))
		return NULL;
	if (!cow_mapped_at(address))
		Py_RETURN_NONE;
	WAITING(size, err, cow_slice_at(address, size, &buf));
	return err == -ENOENT ? Py_NewRef(Py_None) : cw_buffer_new(err, &buf);
}

/* (an id or 0, a size), or None outside mapped buffers. */
static PyObject *base_at(PyObject *Py_UNUSED(module), PyObject *args)
{
	size_t size, base_size;
	const void *base;
	void *address;
	int err;

	if (!cw_parse_range(args, &address, &size))
		return NULL;
	if (!cow_mapped_at(address))
		Py_RETURN_NONE;
	BULK(size, err = cow_base_at(address, size, &base, &base_size));
	if (err)
		return err == -ENOENT ? Py_NewRef(Py_None) : cw_raise(err);
	return Py_BuildValue("nn", (Py_ssize_t)base, (Py_ssize_t)base_size);
}

/* Of bytes that base_at() has found. */
static PyObject *copy_ahead(PyObject *Py_UNUSED(module), PyObject *args)
{
	size_t size;
	void *address;
	cow_buf *buf;
	int err;

	if (!cw_parse_range(args, &address, &size))
		return NULL;
	buf = cow_mapped_at(address);
	WAITING(size, err,
		cow_copy_ahead(buf, (const char *)address - (const char *)cow_data(buf), size));
	return err ? cw_raise(err) : Py_NewRef(Py_None);
}

static struct buffer *find(struct cw_range *set, const void *address, size_t size)
{
	uintptr_t start = (uintptr_t)address;

	return buffer_of(cw_ranges_find(set, start, start + (size ? size : 1)));
}

/* A new handle on just these bytes. */
static PyObject *shared_at(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct buffer *buffer;
	size_t size, offset;
	cow_buf *slice;
	void *address;

	if (!cw_parse_range(args, &address, &size))
		return NULL;
	buffer = find(shared_buffers, address, size);
	if (!buffer)
		Py_RETURN_NONE;
	offset = (uintptr_t)address - buffer->range.start;
	return cw_buffer_new(cow_slice(buffer->object.handle, offset, size, &slice), &slice);
}

PyObject *cw_buffer_lockable_at(const void *address, size_t size)
{
	return (PyObject *)(find(pinned_buffers, address, size) ?:
				    find(shared_buffers, address, size));
}

static PyObject *lockable_at(PyObject *Py_UNUSED(module), PyObject *args)
{
	PyObject *buffer;
	void *address;
	size_t size;

	if (!cw_parse_range(args, &address, &size))
		return NULL;
	buffer = cw_buffer_lockable_at(address, size);
	return Py_NewRef(buffer ? buffer : Py_None);
}

static int append_watched(struct cw_range *range, void *list)
{
	struct buffer *buffer = buffer_of(range);

	return buffer->on_drop ? PyList_Append(list, (PyObject *)buffer) : 0;
}

/* The mapped Buffers that have an on_drop. */
static PyObject *watched(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
	PyObject *list = PyList_New(0);

	if (list && (cw_ranges_each(pinned_buffers, append_watched, list) ||
		     cw_ranges_each(shared_buffers, append_watched, list)))
		Py_CLEAR(list);
	return list;
}

PyMethodDef cw_buffer_functions[] = {
	{ "slice_at", slice_at, METH_VARARGS },
	{ "base_at", base_at, METH_VARARGS },
	{ "copy_ahead", copy_ahead, METH_VARARGS },
	{ "shared_at", shared_at, METH_VARARGS },
	{ "lockable_at", lockable_at, METH_VARARGS },
	{ "watched", watched, METH_NOARGS },
	{ NULL },
};
