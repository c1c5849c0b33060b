/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The module itself, and what its types have in common: errors and conversions. */
#include "module.h"

PyTypeObject *cw_region_type, *cw_buffer_type, *cw_subscription_type;
static PyObject *region_full_error;

static PyObject *usual_exception(int err)
{
	switch (-err) {
	case ENOMEM:
		return PyExc_MemoryError;
	case EINVAL:
	case ERANGE:
	case EBADMSG:
	case ENAMETOOLONG:
		return PyExc_ValueError;
	case ENOTSUP:
	case EPROTOTYPE:
		return PyExc_TypeError;
	case EOVERFLOW:
		return PyExc_OverflowError;
	default:
		return NULL;
	}
}

PyObject *cw_raise(int err)
{
	const char *detail = cow_last_error();
	PyObject *type = usual_exception(err), *value;

	if (PyErr_Occurred())
		return NULL;
	value = PyUnicode_DecodeUTF8(detail, strlen(detail), "backslashreplace");
	if (!type) {
		type = err == -ENOSPC ? region_full_error : PyExc_OSError;
		value = PyObject_CallFunction(type, "iN", -err, value);
	}
	if (value)
		PyErr_SetObject(PyExceptionInstance_Check(value) ? (PyObject *)Py_TYPE(value) :
								   type,
				value);
	Py_XDECREF(value);
	return NULL;
}

PyObject *cw_done(int err)
{
	return err ? cw_raise(err) : Py_NewRef(Py_None);
}

PyObject *cw_object_new(PyTypeObject *type, void *handle, void (*close)(void *handle))
{
	struct object *self = (struct object *)PyType_GenericAlloc(type, 0);

	if (self) {
		self->handle = handle;
		self->close = close;
	} else {
		close(handle);
	}
	return (PyObject *)self;
}

void cw_object_dealloc(PyObject *self)
{
	PyObject *type = (PyObject *)Py_TYPE(self);

	((struct object *)self)->close(cw_handle_of(self));
	PyObject_Free(self);
	Py_DECREF(type);
}

PyObject *cw_tuple(const int64_t *values, int count)
{
	PyObject *tuple = PyTuple_New(count);

	for (int i = 0; tuple && i < count; i++) {
		PyObject *value = PyLong_FromLongLong(values[i]);

		if (!value || PyTuple_SetItem(tuple, i, value))
			Py_CLEAR(tuple);
	}
	return tuple;
}

int cw_append(PyObject *list, PyObject *item)
{
	int failed = !item || PyList_Append(list, item);

	Py_XDECREF(item);
	return failed ? -ECANCELED : 0;
}

int cw_to_address(PyObject *number, void *out)
{
	*(void **)out = PyLong_AsVoidPtr(number);
	return !PyErr_Occurred();
}

int cw_to_size(PyObject *number, void *out)
{
	*(size_t *)out = PyLong_AsSize_t(number);
	return !PyErr_Occurred();
}

int cw_to_dims(PyObject *tuple, void *out)
{
	struct dims *dims = out;
	Py_ssize_t count = PyTuple_Size(tuple);

	if (count > COW_MAX_DIMS)
		PyErr_Format(PyExc_ValueError, "%zd dimensions are more than the limit of %d",
			     count, COW_MAX_DIMS);
	for (dims->count = 0; !PyErr_Occurred() && dims->count < count; dims->count++)
		dims->at[dims->count] = PyLong_AsLongLong(PyTuple_GetItem(tuple, dims->count));
	return !PyErr_Occurred();
}

int cw_to_dtype(PyObject *name, void *out)
{
	const char *text = PyUnicode_AsUTF8AndSize(name, NULL);

	if (text && cow_dtype_from_name(text, out))
		PyErr_Format(PyExc_TypeError, "the dtype %U is not supported", name);
	return !PyErr_Occurred();
}

static int add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **out)
{
	PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);

	if (out)
		*out = type;
	return type ? PyModule_AddType(module, type) : -1;
}

static int add_error(PyObject *module)
{
	PyObject *bases = PyTuple_Pack(2, PyExc_OSError, PyExc_MemoryError);

	if (!bases)
		return -1;
	region_full_error = PyErr_NewExceptionWithDoc(
		"cowshm.RegionFullError", "The region's budget, or one of its tables, is used up.",
		bases, NULL);
	Py_DECREF(bases);
	return PyModule_AddObjectRef(module, "RegionFullError", region_full_error);
}

static int add_dtypes(PyObject *module)
{
	PyObject *names = PyList_New(0);
	int err = names ? 0 : -1;

	for (enum cow_dtype dtype = COW_BOOL; !err && cow_dtype_name(dtype); dtype++)
		err = cw_append(names, PyUnicode_FromString(cow_dtype_name(dtype)));
	err = err || PyModule_AddObjectRef(module, "DTYPES", names);
	Py_XDECREF(names);
	return err;
}

#define CONSTANT(name) PyModule_AddIntConstant(module, #name, COW_##name)

static int add_constants(PyObject *module)
{
	return CONSTANT(ZERO) || CONSTANT(PINNED) || CONSTANT(SHARED) || CONSTANT(EXISTING) ||
	       CONSTANT(EXCL) || CONSTANT(SERVE) || CONSTANT(INSPECT) || CONSTANT(KIND_BYTES) ||
	       CONSTANT(KIND_TENSOR) || CONSTANT(KIND_CHECKPOINT) || CONSTANT(KIND_BUNDLE) ||
	       CONSTANT(MAX_DIMS) || CONSTANT(PRODUCER) || CONSTANT(CONSUMER) ||
	       CONSTANT(ON_DEVICE) || CONSTANT(ON_HOST) || CONSTANT(ON_PINNED_HOST) ||
	       PyModule_AddStringConstant(module, "VERSION", cow_version());
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
	static struct PyModuleDef definition = { PyModuleDef_HEAD_INIT, "cowshm._core", NULL, -1 };
	PyObject *module = PyModule_Create(&definition);

	if (module &&
	    (add_type(module, &cw_region_spec, &cw_region_type) ||
	     add_type(module, &cw_buffer_spec, &cw_buffer_type) ||
	     add_type(module, &cw_queue_spec, NULL) || add_type(module, &cw_pending_spec, NULL) ||
	     add_type(module, &cw_topic_spec, NULL) ||
	     add_type(module, &cw_subscription_spec, &cw_subscription_type) ||
	     PyModule_AddFunctions(module, cw_array_functions) ||
	     add_type(module, &cw_watch_spec, &cw_watch_type) ||
	     PyModule_AddFunctions(module, cw_region_functions) ||
	     PyModule_AddFunctions(module, cw_buffer_functions) ||
	     PyModule_AddFunctions(module, cw_copy_functions) ||
	     PyModule_AddFunctions(module, cw_gpu_functions) ||
	     PyModule_AddFunctions(module, cw_wait_functions) ||
	     PyModule_AddFunctions(module, cw_merge_functions) ||
	     PyModule_AddFunctions(module, cw_message_functions) ||
	     PyModule_AddFunctions(module, cw_pipe_functions) || add_error(module) ||
	     add_dtypes(module) || add_constants(module)))
		Py_CLEAR(module);
	return module;
}
