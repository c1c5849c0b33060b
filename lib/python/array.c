/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The short ways between a plain NumPy array and a tensor or a pickle, where the package's general
 * one would take longer than the sending. All give None for what they leave to that. An array is
 * plain if it is dense, has numbers, and is neither pinned nor shared for writing. NumPy is known
 * only by the objects that the package hands over.
 */
#include "module.h"

#include <endian.h>

/* No array this small is worth sharing instead of copying. */
#define SMALL_MAX ((size_t)16 << 10)

static PyObject *array_type, *make_empty, *dtype_attribute;
/* By enum cow_dtype: NumPy's own object for it, or NULL. */
static PyObject *dtypes[COW_COMPLEX128 + 1];

static PyObject *know_arrays(PyObject *Py_UNUSED(module), PyObject *args)
{
	PyObject *type, *empty, *list;

	if (!PyArg_ParseTuple(args, "O!OO!", &PyType_Type, &type, &empty, &PyList_Type, &list) ||
	    !(dtype_attribute = PyUnicode_InternFromString("dtype")))
		return NULL;
	for (Py_ssize_t i = 0; i < PyList_Size(list); i++) {
		PyObject *name = PyObject_Str(PyList_GetItem(list, i));
		enum cow_dtype dtype;
		bool known = name && cw_to_dtype(name, &dtype);

		Py_XDECREF(name);
		if (!known)
			return NULL;
		if (dtype <= COW_COMPLEX128)
			dtypes[dtype] = Py_NewRef(PyList_GetItem(list, i));
	}
	array_type = Py_NewRef(type);
	make_empty = Py_NewRef(empty);
	Py_RETURN_NONE;
}

/* 0 if it is not one of the table's. */
static enum cow_dtype dtype_of(PyObject *array)
{
	PyObject *dtype = PyObject_GetAttr(array, dtype_attribute);
	enum cow_dtype index = dtype ? COW_COMPLEX128 : 0;

	while (index && dtypes[index] != dtype)
		index--;
	Py_XDECREF(dtype);
	return index;
}

/* The dtype of a plain array, which @view then shows until it is released; else 0. */
static enum cow_dtype view_plain(PyObject *array, Py_buffer *view)
{
	enum cow_dtype dtype = (PyObject *)Py_TYPE(array) == array_type ? dtype_of(array) : 0;

	if (!dtype || PyObject_GetBuffer(array, view, PyBUF_STRIDES))
		return 0;
	if (view->len && view->ndim < COW_MAX_DIMS && PyBuffer_IsContiguous(view, 'C') &&
	    !cw_buffer_lockable_at(view->buf, view->len))
		return dtype;
	PyBuffer_Release(view);
	return 0;
}

static PyObject *none_or_error(void)
{
	return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static int copy_in(cow_region *region, enum cow_dtype dtype, const Py_buffer *view, cow_buf **out)
{
	int64_t shape[COW_MAX_DIMS];
	void *data;
	int err;

	for (int axis = 0; axis < view->ndim; axis++)
		shape[axis] = view->shape[axis];
	err = cow_tensor_alloc(region, dtype, shape, view->ndim, 0, out);
	if (!err && ((err = cow_mutable_data(*out, &data)) ||
		     (err = cow_copy_part(data, view->buf, view->len, 0))))
		cow_release(*out);
	return err;
}

PyObject *cw_region_copy_array(PyObject *self, PyObject *array)
{
	Py_buffer view;
	enum cow_dtype dtype = view_plain(array, &view);
	cow_buf *buf = NULL;
	int err = 0;

	if (!dtype)
		return none_or_error();
	if ((size_t)view.len <= SMALL_MAX || !cow_mapped_at(view.buf))
		WAITING((size_t)view.len, err, copy_in(cw_handle_of(self), dtype, &view, &buf));
	PyBuffer_Release(&view);
	return err || buf ? cw_buffer_new(err, &buf) : Py_NewRef(Py_None);
}

static PyObject *array_with_copy(const void *bytes, size_t size, PyObject *shape, PyObject *dtype)
{
	PyObject *array = PyObject_CallFunctionObjArgs(make_empty, shape, dtype, NULL);
	Py_buffer view;

	if (!array || PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)) {
		Py_XDECREF(array);
		return NULL;
	}
	if ((size_t)view.len <= size) {
		memcpy(view.buf, bytes, view.len);
	} else {
		Py_CLEAR(array);
		PyErr_SetString(PyExc_ValueError, "an array came with too few bytes");
	}
	PyBuffer_Release(&view);
	return array;
}

PyObject *cw_buffer_plain_array(PyObject *self, PyObject *Py_UNUSED(args))
{
	const cow_buf *buf = cw_handle_of(self);
	PyObject *dtype, *shape, *array;
	struct cow_layout layout;

	if (cow_flags(buf) || cow_kind_of(buf) != COW_KIND_TENSOR ||
	    cow_tensor_layout(buf, &layout) || layout.offset ||
	    !cow_layout_is_contiguous(&layout) || layout.dtype > COW_COMPLEX128 ||
	    !(dtype = dtypes[layout.dtype]))
		Py_RETURN_NONE;
	shape = cw_tuple(layout.shape, layout.ndim);
	if (!shape)
		return NULL;
	/* Mapping a small buffer would copy it too, and take longer. */
	array = cow_size(buf) <= SMALL_MAX ?
			array_with_copy(cow_data(buf), cow_size(buf), shape, dtype) :
			PyObject_CallFunctionObjArgs(array_type, shape, dtype, self, NULL);
	Py_DECREF(shape);
	return array;
}

/*
 * A pickle of ndarray(shape, dtype's name, bytearray), which any process can load. In between these
 * two are: for each axis, J and 4 bytes; t; the name, as 0x8c, a length and its letters; and the
 * elements, as 0x96, 8 bytes of length and themselves. Numbers are little-endian.
 */
static const char opening[] = "\x80\x05"
			      "cnumpy\nndarray\n(",
		  closing[] = "\x87R.";
#define OPENING_SIZE (sizeof(opening) - 1)
#define CLOSING_SIZE (sizeof(closing) - 1)
#define AXIS_SIZE 5

/* Of all from the t to the elements. */
static size_t middle_size(enum cow_dtype dtype)
{
	return strlen(cow_dtype_name(dtype)) + 12;
}

static char *put_number(char *at, int code, uint64_t number, size_t size)
{
	*at++ = (char)code;
	number = htole64(number);
	return mempcpy(at, &number, size);
}

static char *put_middle(char *at, enum cow_dtype dtype, size_t size)
{
	const char *name = cow_dtype_name(dtype);

	*at++ = 't';
	at = stpcpy(put_number(at, 0x8c, strlen(name), 1), name);
	return put_number(at, 0x96, size, 8);
}

static PyObject *pickle_array(PyObject *Py_UNUSED(module), PyObject *array)
{
	Py_buffer view;
	enum cow_dtype dtype = view_plain(array, &view);
	PyObject *pickle = NULL;

	if (!dtype)
		return none_or_error();
	if (view.len <= INT32_MAX)
		pickle = PyBytes_FromStringAndSize(NULL, OPENING_SIZE + AXIS_SIZE * view.ndim +
								 middle_size(dtype) + view.len +
								 CLOSING_SIZE);
	if (pickle) {
		char *at = mempcpy(PyBytes_AsString(pickle), opening, OPENING_SIZE);

		for (int axis = 0; axis < view.ndim; axis++)
			at = put_number(at, 'J', view.shape[axis], AXIS_SIZE - 1);
		at = mempcpy(put_middle(at, dtype, view.len), view.buf, view.len);
		memcpy(at, closing, CLOSING_SIZE);
	}
	PyBuffer_Release(&view);
	return pickle ? pickle : none_or_error();
}

/* The dtype for which pickle_array() would have written just these @left bytes' middle, or 0. */
static enum cow_dtype dtype_in(const char *middle, size_t left)
{
	for (enum cow_dtype dtype = COW_COMPLEX128; dtype; dtype--) {
		size_t size = dtypes[dtype] ? middle_size(dtype) : SIZE_MAX;
		char expected[32];

		if (size > left)
			continue;
		put_middle(expected, dtype, left - size);
		if (!memcmp(middle, expected, size))
			return dtype;
	}
	return 0;
}

/* What pickle.loads() gives for those, in a fraction of its time. */
static PyObject *unpickle_array(PyObject *Py_UNUSED(module), PyObject *pickle)
{
	struct dims dims = { 0 };
	PyObject *shape, *array;
	enum cow_dtype dtype;
	Py_ssize_t size;
	char *at, *end;

	if (PyBytes_AsStringAndSize(pickle, &at, &size))
		return NULL;
	if ((size_t)size < OPENING_SIZE + CLOSING_SIZE || memcmp(at, opening, OPENING_SIZE) != 0 ||
	    memcmp(end = at + size - CLOSING_SIZE, closing, CLOSING_SIZE) != 0)
		Py_RETURN_NONE;
	for (at += OPENING_SIZE; end - at >= AXIS_SIZE && *at == 'J' && dims.count < COW_MAX_DIMS;
	     at += AXIS_SIZE) {
		uint32_t length;

		memcpy(&length, at + 1, sizeof(length));
		dims.at[dims.count++] = (int32_t)le32toh(length);
	}
	dtype = dtype_in(at, end - at);
	if (!dtype)
		Py_RETURN_NONE;
	at += middle_size(dtype);
	shape = cw_tuple(dims.at, dims.count);
	array = shape ? array_with_copy(at, end - at, shape, dtypes[dtype]) : NULL;
	Py_XDECREF(shape);
	return array;
}

PyMethodDef cw_array_functions[] = {
	{ "know_arrays", know_arrays, METH_VARARGS },
	{ "pickle_array", pickle_array, METH_O },
	{ "unpickle_array", unpickle_array, METH_O },
	{ NULL },
};
