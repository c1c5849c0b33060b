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

static PyObject *gpu_active(PyObject *Py_UNUSED(module), PyObject *args)
{
	bool active;
	int device;

	if (!PyArg_ParseTuple(args, "i", &device))
		return NULL;
	UNLOCKED(active = cow_gpu_active(device));
	return PyBool_FromLong(active);
}

static PyObject *gpu_device_of(PyObject *Py_UNUSED(module), PyObject *number)
{
	void *address;
	int device;

	if (!cw_to_address(number, &address))
		return NULL;
	UNLOCKED(device = cow_gpu_device_of(address));
	return device < 0 ? cw_raise(device) : PyLong_FromLong(device);
}

static PyObject *gpu_capture_begin(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
	UNLOCKED(cow_gpu_capture_begin());
	Py_RETURN_NONE;
}

static PyObject *gpu_capture_end(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
	UNLOCKED(cow_gpu_capture_end());
	Py_RETURN_NONE;
}

static int try_finish(void *transfer, int timeout_ms)
{
	return cow_transfer_wait(transfer, timeout_ms);
}

/* Wait for @transfer, if there is one. */
static PyObject *finish(int err, cow_transfer *transfer)
{
	if (!err && transfer)
		err = cw_wait(Py_None, try_finish, transfer);
	cow_transfer_release(transfer);
	return cw_done(err);
}

/* A copy of nothing ends with the work before it. */
static PyObject *gpu_wait(PyObject *Py_UNUSED(module), PyObject *tuple)
{
	const struct cow_gpu_array nothing = { .dtype = COW_UINT8, .place = COW_ON_DEVICE };
	cow_transfer *transfer = NULL;
	struct cow_gpu_stream stream;
	int err;

	if (!to_stream(tuple, &stream))
		return NULL;
	UNLOCKED(err = cow_gpu_copy(&stream, &nothing, &nothing, &(int64_t){ 0 }, 1, 1, &transfer));
	return finish(err, transfer);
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
	return finish(err, transfer);
}

/* The source operand's address is an offset into the Buffer, which this describes. */
static PyObject *gpu_upload(PyObject *Py_UNUSED(module), PyObject *args)
{
	cow_transfer *transfer = NULL;
	struct cow_gpu_stream stream;
	struct operand from = { 0 };
	struct cow_layout layout;
	struct dims shape;
	PyObject *buffer;
	struct array to;
	double scale;
	int wait, err;

	if (!PyArg_ParseTuple(args, "O&O&O!O&O&dp", to_stream, &stream, to_array, &to,
			      cw_buffer_type, &buffer, cw_to_operand, &from, cw_to_dims, &shape,
			      &scale, &wait))
		return NULL;
	layout = (struct cow_layout){ from.dtype, shape.count, (size_t)from.data };
	memcpy(layout.shape, shape.at, shape.count * sizeof(int64_t));
	memcpy(layout.strides, from.strides.at, shape.count * sizeof(int64_t));
	err = cow_tensor_describe(cw_handle_of(buffer), &layout);
	if (!err)
		WAITING(BULK_SIZE, err,
			cow_gpu_upload(&stream, &to.gpu, cw_handle_of(buffer), scale, 0,
				       wait ? &transfer : NULL));
	return finish(err, transfer);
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
	{ "gpu_active", gpu_active, METH_VARARGS },
	{ "gpu_device_of", gpu_device_of, METH_O },
	{ "gpu_capture_begin", gpu_capture_begin, METH_NOARGS },
	{ "gpu_capture_end", gpu_capture_end, METH_NOARGS },
	{ "gpu_wait", gpu_wait, METH_O },
	{ "gpu_copy", gpu_copy, METH_VARARGS },
	{ "gpu_upload", gpu_upload, METH_VARARGS },
	{ "gpu_compare", gpu_compare, METH_VARARGS },
	{ "gpu_hold", gpu_hold, METH_VARARGS },
	{ "is_pinned", is_pinned, METH_VARARGS },
	{ NULL },
};
