/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The short way between a plain NumPy array and a tensor, where the package's general one would
 * take longer than the sending. Both directions give None for all that they leave to that. NumPy is
 * known only by the objects that the package hands over.
 */
#include "module.h"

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

PyMethodDef cw_array_functions[] = { { "know_arrays", know_arrays, METH_VARARGS }, { NULL } };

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

static PyObject *copy_of(cow_region *region, enum cow_dtype dtype, const Py_buffer *view)
{
	int64_t shape[COW_MAX_DIMS];
	cow_buf *buf;
	void *data;
	int err;

	for (int axis = 0; axis < view->ndim; axis++)
		shape[axis] = view->shape[axis];
	WAITING(0, err, cow_tensor_alloc(region, dtype, shape, view->ndim, 0, &buf));
	if (!err && (err = cow_mutable_data(buf, &data)))
		cow_release(buf);
	if (!err)
		memcpy(data, view->buf, view->len);
	return cw_buffer_new(err, &buf);
}

PyObject *cw_region_small_array(PyObject *self, PyObject *array)
{
	enum cow_dtype dtype = (PyObject *)Py_TYPE(array) == array_type ? dtype_of(array) : 0;
	PyObject *result;
	Py_buffer view;

	if (!dtype)
		return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
	if (PyObject_GetBuffer(array, &view, PyBUF_STRIDES))
		return NULL;
	if (view.len && (size_t)view.len <= SMALL_MAX && view.ndim < COW_MAX_DIMS &&
	    PyBuffer_IsContiguous(&view, 'C') && !cw_buffer_lockable_at(view.buf, view.len))
		result = copy_of(cw_handle_of(self), dtype, &view);
	else
		result = Py_NewRef(Py_None);
	PyBuffer_Release(&view);
	return result;
}

/* Mapping a small buffer would copy it too, and take longer. */
static PyObject *array_with_copy(const cow_buf *buf, PyObject *shape, PyObject *dtype)
{
	PyObject *array = PyObject_CallFunctionObjArgs(make_empty, shape, dtype, NULL);
	Py_buffer view;

	if (!array || PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)) {
		Py_XDECREF(array);
		return NULL;
	}
	memcpy(view.buf, cow_data(buf), view.len);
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
	array = cow_size(buf) <= SMALL_MAX ?
			array_with_copy(buf, shape, dtype) :
			PyObject_CallFunctionObjArgs(array_type, shape, dtype, self, NULL);
	Py_DECREF(shape);
	return array;
}
