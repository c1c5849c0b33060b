/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What buffers hold: tensors, checkpoints, bundles and packed lists, and the files they are from.
 */
#include "module.h"

PyObject *cw_region_bundle(PyObject *self, PyObject *args)
{
	Py_ssize_t size, count;
	cow_buf **items, *bundle;
	const char *bytes;
	PyObject *list;
	int err = 0;

	if (!PyArg_ParseTuple(args, "y#O!", &bytes, &size, &PyList_Type, &list))
		return NULL;
	count = PyList_Size(list);
	items = PyMem_Calloc(count, sizeof(cow_buf *));
	if (!items)
		return PyErr_NoMemory();
	for (Py_ssize_t i = 0; i < count && !err; i++) {
		PyObject *item = PyList_GetItem(list, i);

		if (Py_IS_TYPE(item, cw_buffer_type))
			items[i] = cw_handle_of(item);
		else
			err = !PyErr_Format(PyExc_TypeError, "item %zd is not a Buffer", i);
	}
	if (!err)
		WAITING(BULK_SIZE, err,
			cow_bundle_create(cw_handle_of(self), bytes, size, items, count, &bundle));
	PyMem_Free(items);
	return cw_buffer_new(err, &bundle);
}

/* Fill a list with @count results of @get. */
static PyObject *list_of(cow_buf *buf, size_t count, PyObject *(*get)(cow_buf *buf, size_t index))
{
	PyObject *list = PyList_New(0);

	for (size_t i = 0; list && i < count; i++)
		if (cw_append(list, get(buf, i)))
			Py_CLEAR(list);
	return list;
}

static PyObject *get_item(cow_buf *bundle, size_t index)
{
	cow_buf *item;

	return cw_buffer_new(cow_bundle_get(bundle, index, &item), &item);
}

/* It gives the handle up: an item is mapped in place only if no bundle holds it too. */
PyObject *cw_buffer_unbundle(PyObject *self, PyObject *Py_UNUSED(args))
{
	cow_buf *bundle = cw_handle_of(self);
	PyObject *parts = Py_BuildValue("y#N", cow_data(bundle), (Py_ssize_t)cow_size(bundle),
					list_of(bundle, cow_bundle_count(bundle), get_item));

	cw_buffer_forget(self);
	cow_release(bundle);
	return parts;
}

PyObject *cw_region_strings(PyObject *self, PyObject *iterable)
{
	PyObject *iterator = PyObject_GetIter(iterable), *item;
	cow_strings *builder = NULL;
	int err = iterator ? cow_strings_open(&builder) : -ECANCELED;
	cow_buf *list;

	while (!err && (item = PyIter_Next(iterator))) {
		Py_ssize_t size;
		char *bytes;

		err = PyBytes_AsStringAndSize(item, &bytes, &size) ?
			      -ECANCELED :
			      cow_strings_append(builder, bytes, size);
		Py_DECREF(item);
	}
	if (PyErr_Occurred())
		err = -ECANCELED;
	if (!err)
		WAITING(BULK_SIZE, err, cow_strings_pack(builder, cw_handle_of(self), &list));
	cow_strings_close(builder);
	Py_XDECREF(iterator);
	return cw_buffer_new(err, &list);
}

PyObject *cw_buffer_string(PyObject *self, PyObject *number)
{
	const void *bytes;
	size_t index, size;
	int err;

	if (!cw_to_size(number, &index))
		return NULL;
	err = cow_strings_get(cw_handle_of(self), index, &bytes, &size);
	return err ? cw_raise(err) : PyBytes_FromStringAndSize(bytes, size);
}

PyObject *cw_buffer_string_count(PyObject *self, PyObject *Py_UNUSED(args))
{
	struct cow_level level;
	int err = cow_ragged_level(cw_handle_of(self), 0, &level);

	return err ? cw_raise(err) : PyLong_FromSize_t(level.sequences);
}

static int mind_signals(uint64_t Py_UNUSED(done), uint64_t Py_UNUSED(total), void *Py_UNUSED(arg))
{
	PyGILState_STATE state = PyGILState_Ensure();
	int raised = PyErr_Occurred() || PyErr_CheckSignals();

	PyGILState_Release(state);
	return raised ? -ECANCELED : 0;
}

/* Both take a path, and perhaps the name of a dtype for floating-point tensors. */
PyObject *cw_region_load(PyObject *self, PyObject *args)
{
	struct cow_file_options options = { mind_signals };
	const char *path;
	cow_buf *buf;
	int err;

	if (!PyArg_ParseTuple(args, "y|O&", &path, cw_to_dtype, &options.float_dtype))
		return NULL;
	WAITING(BULK_SIZE, err, cow_file_load(cw_handle_of(self), path, &options, &buf));
	return cw_buffer_new(err, &buf);
}

PyObject *cw_buffer_matches_file(PyObject *self, PyObject *args)
{
	struct cow_file_options options = { mind_signals };
	const char *path;
	bool same;
	int err;

	if (!PyArg_ParseTuple(args, "y|O&", &path, cw_to_dtype, &options.float_dtype))
		return NULL;
	UNLOCKED(err = cow_file_matches(cw_handle_of(self), path, &options, &same));
	return err ? cw_raise(err) : PyBool_FromLong(same);
}

/* Whether the bytes at an address are the buffer's. */
PyObject *cw_buffer_equals(PyObject *self, PyObject *number)
{
	const cow_buf *buf = cw_handle_of(self);
	void *other;
	int order;

	if (!cw_to_address(number, &other))
		return NULL;
	BULK(cow_size(buf), order = memcmp(cow_data(buf), other, cow_size(buf)));
	return PyBool_FromLong(!order);
}

PyObject *cw_buffer_describe(PyObject *self, PyObject *args)
{
	struct cow_layout layout;
	enum cow_dtype dtype;
	struct dims shape;
	int err;

	if (!PyArg_ParseTuple(args, "O&O&", cw_to_dtype, &dtype, cw_to_dims, &shape))
		return NULL;
	err = cow_layout_init(&layout, dtype, shape.at, shape.count);
	return cw_done(err ? err : cow_tensor_describe(cw_handle_of(self), &layout));
}

/* (dtype, shape, strides in bytes or None if dense, offset) */
static PyObject *layout_tuple(struct cow_layout *layout)
{
	bool dense = cow_layout_is_contiguous(layout);

	for (int axis = 0; !dense && axis < layout->ndim; axis++)
		layout->strides[axis] *= (int64_t)cow_dtype_size(layout->dtype);
	return Py_BuildValue("sNNn", cow_dtype_name(layout->dtype),
			     cw_tuple(layout->shape, layout->ndim),
			     dense ? Py_NewRef(Py_None) : cw_tuple(layout->strides, layout->ndim),
			     layout->offset);
}

PyObject *cw_buffer_layout(PyObject *self, PyObject *Py_UNUSED(args))
{
	struct cow_layout layout;
	int err = cow_tensor_layout(cw_handle_of(self), &layout);

	return err ? cw_raise(err) : layout_tuple(&layout);
}

static PyObject *get_entry(cow_buf *checkpoint, size_t index)
{
	struct cow_entry entry;
	int err = cow_checkpoint_entry(checkpoint, index, &entry);

	if (err)
		return cw_raise(err);
	return Py_BuildValue("sN", entry.name, layout_tuple(&entry.layout));
}

PyObject *cw_buffer_entries(PyObject *self, PyObject *Py_UNUSED(args))
{
	return list_of(cw_handle_of(self), cow_checkpoint_count(cw_handle_of(self)), get_entry);
}

/* From (name, item, dtype, shape, strides in elements, offset). The name is borrowed. */
static bool to_entry(PyObject *tuple, struct cow_entry *entry, size_t *item)
{
	struct cow_layout *layout = &entry->layout;
	struct dims shape, strides;

	if (!PyArg_ParseTuple(tuple, "sO&O&O&O&O&", &entry->name, cw_to_size, item, cw_to_dtype,
			      &layout->dtype, cw_to_dims, &shape, cw_to_dims, &strides, cw_to_size,
			      &layout->offset))
		return false;
	if (shape.count > COW_MAX_DIMS || strides.count != shape.count)
		return PyErr_Format(PyExc_ValueError, "%s has a bad rank", entry->name);
	layout->ndim = shape.count;
	memcpy(layout->shape, shape.at, shape.count * sizeof(int64_t));
	memcpy(layout->strides, strides.at, shape.count * sizeof(int64_t));
	return true;
}

/* Name the tensors of a bundle; or, given an extra buffer, make plain bytes a checkpoint. */
PyObject *cw_buffer_label(PyObject *self, PyObject *args)
{
	PyObject *list, *extra = NULL;
	struct cow_entry *entries;
	size_t count, *items;
	int err = 0;

	if (!PyArg_ParseTuple(args, "O!|O!", &PyList_Type, &list, cw_buffer_type, &extra))
		return NULL;
	count = PyList_Size(list);
	entries = PyMem_Calloc(count, sizeof(*entries));
	items = PyMem_Calloc(count, sizeof(*items));
	if (!entries || !items)
		err = PyErr_NoMemory() ? 0 : -ECANCELED;
	for (size_t i = 0; entries && items && i < count && !err; i++)
		err = to_entry(PyList_GetItem(list, i), &entries[i], &items[i]) ? 0 : -ECANCELED;
	if (!err && extra)
		WAITING(0, err,
			cow_checkpoint_describe(cw_handle_of(self), entries, count,
						cw_handle_of(extra)));
	else if (!err)
		WAITING(0, err, cow_bundle_label(cw_handle_of(self), entries, items, count));
	PyMem_Free(entries);
	PyMem_Free(items);
	return cw_done(err);
}

PyObject *cw_buffer_extra(PyObject *self, PyObject *Py_UNUSED(args))
{
	cow_buf *extra;
	int err = cow_checkpoint_extra(cw_handle_of(self), &extra);

	return err == -ENOENT ? Py_NewRef(Py_None) : cw_buffer_new(err, &extra);
}
