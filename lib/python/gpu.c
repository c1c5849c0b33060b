/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* GPU transfers. A stream is (device, handle), and an array (operand, enum cow_gpu_place). */
#include "module.h"

struct array {
	struct operand operand;
	struct cow_gpu_array gpu;
};

static int to_stream(PyObject *tuple, void *out)
{
	struct cow_gpu_stream *stream = out;

	return PyArg_ParseTuple(tuple, "iO&", &stream->device, cw_to_address, &stream->handle);
}

static int to_array(PyObject *tuple, void *out)
{
	struct array *array = out;
	int place;

	*array = (struct array){ 0 };
	if (!PyArg_ParseTuple(tuple, "O&i", cw_to_operand, &array->operand, &place))
		return 0;
	array->gpu = (struct cow_gpu_array){ array->operand.data, array->operand.strides.at,
					     array->operand.dtype, place };
	return 1;
}

static PyObject *gpu_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
	int count;

	UNLOCKED(count = cow_gpu_count());
	return PyLong_FromLong(count < 0 ? 0 : count);
}

static int try_finish(void *transfer, int timeout_ms)
{
	return cow_transfer_wait(transfer, timeout_ms);
}

static PyObject *gpu_copy(PyObject *Py_UNUSED(module), PyObject *args)
{
	cow_transfer *transfer = NULL;
	struct cow_gpu_stream stream;
	struct array to, from;
	struct dims shape;
	double scale;
	int wait, err;

	if (!PyArg_ParseTuple(args, "O&O&O&O&dp", to_stream, &stream, to_array, &to, to_array,
			      &from, cw_to_dims, &shape, &scale, &wait))
		return NULL;
	UNLOCKED(err = cow_gpu_copy(&stream, &to.gpu, &from.gpu, shape.at, shape.count, scale,
				    wait ? &transfer : NULL));
	if (!err && wait)
		err = cw_wait(Py_None, try_finish, transfer);
	cow_transfer_release(transfer);
	return cw_done(err);
}

/* The source operand's address is an offset into the Buffer, which this describes. */
static PyObject *gpu_upload(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct cow_gpu_stream stream;
	struct operand from = { 0 };
	struct cow_layout layout;
	struct dims shape;
	PyObject *buffer;
	struct array to;
	double scale;
	int err;

	if (!PyArg_ParseTuple(args, "O&O&O!O&O&d", to_stream, &stream, to_array, &to,
			      cw_buffer_type, &buffer, cw_to_operand, &from, cw_to_dims, &shape,
			      &scale))
		return NULL;
	layout = (struct cow_layout){ from.dtype, shape.count, (size_t)from.data };
	memcpy(layout.shape, shape.at, shape.count * sizeof(int64_t));
	memcpy(layout.strides, from.strides.at, shape.count * sizeof(int64_t));
	err = cow_tensor_describe(cw_handle_of(buffer), &layout);
	if (!err)
		WAITING(BULK_SIZE, err,
			cow_gpu_upload(&stream, &to.gpu, cw_handle_of(buffer), scale, 0, NULL));
	return cw_done(err);
}

static PyObject *gpu_compare(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct cow_comparison result;
	struct cow_gpu_stream stream;
	struct dims shape;
	struct array a, b;
	double tolerance;
	int nan_equal, err;

	if (!PyArg_ParseTuple(args, "O&O&O&O&dp", to_stream, &stream, to_array, &a, to_array, &b,
			      cw_to_dims, &shape, &tolerance, &nan_equal))
		return NULL;
	UNLOCKED(err = cow_gpu_compare(&stream, &a.gpu, &b.gpu, shape.at, shape.count, tolerance,
				       nan_equal ? COW_NAN_EQUAL : 0, &result));
	return err ? cw_raise(err) : cw_comparison_tuple(&result);
}

static PyObject *gpu_hold(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct cow_gpu_stream stream = { .handle = COW_GPU_ALL_STREAMS };
	PyObject *buffer;
	int err;

	if (!PyArg_ParseTuple(args, "iO!", &stream.device, cw_buffer_type, &buffer))
		return NULL;
	UNLOCKED(err = cow_gpu_hold(&stream, cw_handle_of(buffer), NULL));
	return cw_done(err);
}

static PyObject *is_pinned(PyObject *Py_UNUSED(module), PyObject *args)
{
	void *address;
	size_t size;

	if (!cw_parse_range(args, &address, &size))
		return NULL;
	return PyBool_FromLong(cow_is_pinned(address, size));
}

PyMethodDef cw_gpu_functions[] = {
	{ "gpu_count", gpu_count, METH_NOARGS },
	{ "gpu_copy", gpu_copy, METH_VARARGS },
	{ "gpu_upload", gpu_upload, METH_VARARGS },
	{ "gpu_compare", gpu_compare, METH_VARARGS },
	{ "gpu_hold", gpu_hold, METH_VARARGS },
	{ "is_pinned", is_pinned, METH_VARARGS },
	{ NULL },
};
