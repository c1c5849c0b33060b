/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Strided copy, conversion and comparison. An operand is (address, strides in bytes, dtype). */
#include "module.h"

static bool divisible(const struct dims *strides, int64_t item_size)
{
	for (int axis = 0; axis < strides->count; axis++)
		if (strides->at[axis] % item_size)
			return false;
	return true;
}

static void divide(struct dims *strides, int64_t item_size)
{
	for (int axis = 0; axis < strides->count; axis++)
		strides->at[axis] /= item_size;
}

int cw_to_operand(PyObject *tuple, void *out)
{
	struct operand *operand = out;

	if (!PyArg_ParseTuple(tuple, "O&O&O&", cw_to_address, &operand->data, cw_to_dims,
			      &operand->strides, cw_to_dtype, &operand->dtype))
		return 0;
	if (!divisible(&operand->strides, cow_dtype_size(operand->dtype))) {
		PyErr_SetString(PyExc_TypeError, "a stride is not a whole number of elements");
		return 0;
	}
	divide(&operand->strides, cow_dtype_size(operand->dtype));
	return 1;
}

static size_t bytes_of(const struct dims *shape, size_t item_size)
{
	for (int axis = 0; axis < shape->count; axis++)
		item_size *= shape->at[axis];
	return item_size;
}

static PyObject *copy(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct dims shape, to_strides = { 0 }, from_strides = { 0 };
	void *to, *from;
	size_t item_size;
	int err;

	if (!PyArg_ParseTuple(args, "O&O&O&O&O&O&", cw_to_address, &to, cw_to_dims, &to_strides,
			      cw_to_address, &from, cw_to_dims, &from_strides, cw_to_dims, &shape,
			      cw_to_size, &item_size))
		return NULL;
	if (!item_size)
		Py_RETURN_NONE;
	if (divisible(&to_strides, item_size) && divisible(&from_strides, item_size)) {
		divide(&to_strides, item_size);
		divide(&from_strides, item_size);
	} else {
		to_strides.at[shape.count] = from_strides.at[shape.count] = 1;
		shape.at[shape.count++] = item_size;
		item_size = 1;
	}
	BULK(bytes_of(&shape, item_size),
	     err = cow_copy_strided(to, to_strides.at, from, from_strides.at, shape.at, shape.count,
				    item_size));
	return cw_done(err);
}

static PyObject *convert(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct operand to = { 0 }, from = { 0 };
	struct dims shape;
	int err;

	if (!PyArg_ParseTuple(args, "O&O&O&", cw_to_operand, &to, cw_to_operand, &from, cw_to_dims,
			      &shape))
		return NULL;
	BULK(bytes_of(&shape, cow_dtype_size(to.dtype)),
	     err = cow_convert_strided(to.data, to.strides.at, to.dtype, from.data, from.strides.at,
				       from.dtype, shape.at, shape.count, 1));
	if (err == -ENOTSUP)
		Py_RETURN_FALSE;
	return err ? cw_raise(err) : Py_NewRef(Py_True);
}

static PyObject *value_of(union cow_value value, enum cow_dtype dtype)
{
	if (dtype == COW_BOOL)
		return PyBool_FromLong(value.u != 0);
	if (dtype <= COW_INT64)
		return PyLong_FromLongLong(value.i);
	if (dtype <= COW_UINT64 || cow_dtype_kind(dtype) == 'p')
		return PyLong_FromUnsignedLongLong(value.u);
	if (dtype == COW_COMPLEX64 || dtype == COW_COMPLEX128)
		return PyComplex_FromDoubles(value.c[0], value.c[1]);
	return PyFloat_FromDouble(value.f);
}

PyObject *cw_comparison_tuple(const struct cow_comparison *result)
{
	PyObject *worst = PyList_New(0);
	char text[4096];

	for (int i = 0; worst && i < result->nworst; i++) {
		const struct cow_mismatch *pair = &result->worst[i];

		if (cw_append(worst,
			      Py_BuildValue("KNNd", pair->index, value_of(pair->a, result->dtype),
					    value_of(pair->b, result->dtype), pair->error)))
			Py_CLEAR(worst);
	}
	cow_comparison_format(result, text, sizeof(text));
	return Py_BuildValue("KKNs", result->count, result->failures, worst, text);
}

static PyObject *compare(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct operand a = { 0 }, b = { 0 };
	struct cow_comparison result;
	struct dims shape;
	double tolerance;
	int nan_equal, err;

	if (!PyArg_ParseTuple(args, "O&O&O&dp", cw_to_operand, &a, cw_to_operand, &b, cw_to_dims,
			      &shape, &tolerance, &nan_equal))
		return NULL;
	BULK(bytes_of(&shape, cow_dtype_size(a.dtype)),
	     err = cow_compare_strided(a.data, a.strides.at, b.data, b.strides.at, shape.at,
				       shape.count, a.dtype, tolerance,
				       nan_equal ? COW_NAN_EQUAL : 0, &result));
	return err ? cw_raise(err) : cw_comparison_tuple(&result);
}

/* With no format asked for, NumPy exports every dtype, and does so quickly. */
static PyObject *address_of(PyObject *Py_UNUSED(module), PyObject *exporter)
{
	PyObject *address;
	Py_buffer view;

	if (PyObject_GetBuffer(exporter, &view, PyBUF_STRIDES))
		return NULL;
	address = PyLong_FromVoidPtr(view.buf);
	PyBuffer_Release(&view);
	return address;
}

static PyObject *read_bytes(PyObject *Py_UNUSED(module), PyObject *args)
{
	Py_ssize_t size;
	void *address;

	if (!PyArg_ParseTuple(args, "O&n", cw_to_address, &address, &size))
		return NULL;
	return PyByteArray_FromStringAndSize(address, size);
}

static PyObject *set_threads(PyObject *Py_UNUSED(module), PyObject *args)
{
	int count;

	return PyArg_ParseTuple(args, "i", &count) ? cw_done(cow_set_threads(count)) : NULL;
}

PyMethodDef cw_copy_functions[] = {
	{ "copy", copy, METH_VARARGS },
	{ "convert", convert, METH_VARARGS },
	{ "compare", compare, METH_VARARGS },
	{ "address_of", address_of, METH_O },
	{ "read", read_bytes, METH_VARARGS },
	{ "set_threads", set_threads, METH_VARARGS },
	{ NULL },
};
