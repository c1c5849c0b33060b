/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * cowshm._core: the public C API as Python objects, on the stable ABI. It knows nothing of NumPy or
 * torch. Memory goes in as addresses, which the package takes from arrays that it keeps alive.
 */
#ifndef CW_PYTHON_MODULE_H
#define CW_PYTHON_MODULE_H

#define Py_LIMITED_API 0x030b0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <cowshm.h>
#include <errno.h>
#include <string.h>

/* Less than this is done sooner than another thread could use the GIL. */
#define BULK_SIZE ((size_t)128 << 10)

/* Run @statement without the GIL if it works on that many bytes. */
#define BULK(size, statement)                                                            \
	do {                                                                             \
		PyThreadState *saved = (size) >= BULK_SIZE ? PyEval_SaveThread() : NULL; \
		statement;                                                               \
		if (saved)                                                               \
			PyEval_RestoreThread(saved);                                     \
	} while (0)

#define UNLOCKED(statement) BULK(BULK_SIZE, statement)

#define FINAL_TYPE (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE)

/* The head of every object here: one handle of the library's. */
struct object {
	PyObject base;
	void *handle;
	void (*close)(void *handle);
};

/* Extents or strides. The last place is for cutting elements into bytes. */
struct dims {
	int count;
	int64_t at[COW_MAX_DIMS + 1];
};

extern PyTypeObject *cw_region_type, *cw_buffer_type, *cw_subscription_type;

/* module.c */

/* Raise the exception for @err, with the library's detail, unless one is pending. Gives NULL. */
PyObject *cw_raise(int err);
/* None, or cw_raise(). */
PyObject *cw_done(int err);
/* An object of @type that takes over @handle, also if this fails. */
PyObject *cw_object_new(PyTypeObject *type, void *handle, void (*close)(void *handle));
void cw_object_dealloc(PyObject *self);
PyObject *cw_tuple(const int64_t *values, int count);
/* Append @item, which may be NULL, and give up the reference to it. Gives 0 or -ECANCELED. */
int cw_append(PyObject *list, PyObject *item);
/* Converters for "O&": to a pointer, a size_t, a struct dims, and from a name to its dtype. */
int cw_to_address(PyObject *number, void *out);
int cw_to_size(PyObject *number, void *out);
int cw_to_dims(PyObject *tuple, void *out);
int cw_to_dtype(PyObject *name, void *out);

/* wait.c */

extern PyMethodDef cw_wait_functions[];

/* The attempts at one call. */
struct attempts {
	bool locked; /* the next is made with the GIL */
	int timeout_ms, outer_ms;
	double began_ms;
	PyThreadState *saved;
};

void cw_attempt_begin(struct attempts *attempts);
/* Whether to try again. *@err becomes -ECANCELED if a signal handler has raised. */
bool cw_attempt_end(struct attempts *attempts, int *err);

/* Set @err by a call that works on that many bytes, and that another member may hold up. */
#define WAITING(size, err, call)                                   \
	do {                                                       \
		struct attempts attempts = { (size) < BULK_SIZE }; \
                                                                   \
		do {                                               \
			cw_attempt_begin(&attempts);               \
			(err) = (call);                            \
		} while (cw_attempt_end(&attempts, &(err)));       \
	} while (0)

/*
 * Call @attempt without the GIL until it stops timing out, minding signals. @seconds may be None.
 */
int cw_wait(PyObject *seconds, int (*attempt)(void *arg, int timeout_ms), void *arg);

/* region.c */

extern PyType_Spec cw_region_spec;
extern PyMethodDef cw_region_functions[];

static inline void *cw_handle_of(PyObject *self)
{
	return ((struct object *)self)->handle;
}

/* buffer.c */

extern PyType_Spec cw_buffer_spec;
extern PyMethodDef cw_buffer_functions[];

/* A Buffer that takes over *@buf if @err is 0; else cw_raise(). */
PyObject *cw_buffer_new(int err, cow_buf *const *buf);
/* The library has taken over the handle of a Buffer. */
void cw_buffer_forget(PyObject *self);
/* The pinned or shared-write Buffer that has these bytes, or NULL. It is borrowed. */
PyObject *cw_buffer_lockable_at(const void *address, size_t size);
/* Read the arguments (address, size). */
int cw_parse_range(PyObject *args, void **address, size_t *size);

/* contents.c: methods of Region and Buffer for tensors, checkpoints, bundles, lists and files. */

PyObject *cw_region_bundle(PyObject *self, PyObject *args);
PyObject *cw_region_strings(PyObject *self, PyObject *iterable);
PyObject *cw_region_load(PyObject *self, PyObject *args);
PyObject *cw_buffer_matches_file(PyObject *self, PyObject *args);
PyObject *cw_buffer_equals(PyObject *self, PyObject *address);
PyObject *cw_buffer_describe(PyObject *self, PyObject *args);
PyObject *cw_buffer_layout(PyObject *self, PyObject *unused);
PyObject *cw_buffer_entries(PyObject *self, PyObject *unused);
PyObject *cw_buffer_label(PyObject *self, PyObject *args);
PyObject *cw_buffer_extra(PyObject *self, PyObject *unused);
PyObject *cw_buffer_unbundle(PyObject *self, PyObject *unused);
PyObject *cw_buffer_string(PyObject *self, PyObject *index);
PyObject *cw_buffer_string_count(PyObject *self, PyObject *unused);

/* array.c */

extern PyMethodDef cw_array_functions[];

/* A Buffer with a copy of a plain array, as a tensor, unless the array is better shared. */
PyObject *cw_region_copy_array(PyObject *self, PyObject *array);
/* An array of a Buffer that is a dense tensor, and has no flags: a copy if it is small. */
PyObject *cw_buffer_plain_array(PyObject *self, PyObject *unused);

/* copy.c */

extern PyMethodDef cw_copy_functions[];

struct operand {
	void *data;
	struct dims strides; /* in elements */
	enum cow_dtype dtype;
};

/* A converter for "O&". */
int cw_to_operand(PyObject *tuple, void *out);
PyObject *cw_comparison_tuple(const struct cow_comparison *result);

/* gpu.c, merge.c, message.c and pipe.c */

extern PyMethodDef cw_gpu_functions[], cw_merge_functions[], cw_message_functions[],
	cw_pipe_functions[];

/* queue.c, topic.c and pending.c */

extern PyType_Spec cw_queue_spec, cw_topic_spec, cw_subscription_spec, cw_pending_spec;

/* watch.c: methods that make a Watch. */

extern PyType_Spec cw_watch_spec;
extern PyTypeObject *cw_watch_type;

PyObject *cw_queue_watch_item(PyObject *self, PyObject *unused);
PyObject *cw_queue_watch_room(PyObject *self, PyObject *unused);
PyObject *cw_subscription_watch_item(PyObject *self, PyObject *unused);
PyObject *cw_topic_watch_room(PyObject *self, PyObject *unused);
PyObject *cw_pending_watch(PyObject *self, PyObject *args);
PyObject *cw_region_watch(PyObject *self, PyObject *args);

#endif
