/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Merging. It keeps the GIL, so that no other thread runs Python code that might write meanwhile.
 */
#include "module.h"

/* Beside a member that is stopped, the memory is left unmerged. */
#define TIMEOUT_MS 1000

static PyObject *merge_at(PyObject *Py_UNUSED(module), PyObject *args)
{
	size_t size, merged = 0;
	void *address;
	int outer;

	if (!PyArg_ParseTuple(args, "O&O&", cw_to_address, &address, cw_to_size, &size))
		return NULL;
	outer = cow_set_timeout(TIMEOUT_MS);
	/* Its one error is for memory that is not the library's to merge. */
	cow_merge_at(address, size, &merged);
	cow_set_timeout(outer);
	return PyLong_FromSize_t(merged);
}

static PyObject *merge_all(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
	size_t merged;
	int err = cow_merge_all(&merged);

	return err ? cw_raise(err) : PyLong_FromSize_t(merged);
}

PyMethodDef cw_merge_functions[] = {
	{ "merge_at", merge_at, METH_VARARGS },
	{ "merge_all", merge_all, METH_NOARGS },
	{ NULL },
};
