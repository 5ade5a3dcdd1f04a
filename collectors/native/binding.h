/* What the files binding*.c share. They wrap the C core as the Python module `_native`, whose
 * functions collectors/_native.pyi documents. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "gramine/enclave_reader.h"
#include "live/live.h"
#include "live/stopper.h"
#include "tracer/tracer.h"

/* Passes the unwinder's questions about languages on to a Python object. */
struct helper {
    struct sgxprof_languages base;
    PyObject *object;
};

typedef struct {
    PyObject_HEAD
    struct helper helper;
    struct sgxprof_landmark_name *landmarks;
    struct sgxprof_profile profile;
    struct sgxprof_live live;
    struct sgxprof_tracer tracer;
    struct sgxprof_table spaces;    /* the caller's file number -> struct sgxprof_space */
    struct sgxprof_table processes; /* pid -> struct sgxprof_tracee *, for binding_plain.c */
    struct sgxprof_gramine_reader gramine;
    struct sgxprof_stopper stopper;
    volatile bool stops_answering;
} Unwinder;

static inline PyObject *raise_error(int error)
{
    if (error == -ENOMEM)
        return PyErr_NoMemory();
    errno = -error;
    return PyErr_SetFromErrno(PyExc_OSError);
}

/* Steals `item`. On failure it clears `*list`, so that one check at the end is enough. */
static inline void append(PyObject **list, PyObject *item)
{
    if (*list && (!item || PyList_Append(*list, item)))
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

static inline PyObject *text(const char *bytes)
{
    return PyUnicode_DecodeUTF8(bytes ? bytes : "", bytes ? strlen(bytes) : 0, "backslashreplace");
}

/* Unlike text(), it keeps every byte, so that the file can still be opened. */
static inline PyObject *path_of(const char *bytes) { return PyUnicode_DecodeFSDefault(bytes); }

/* binding_held.c */
PyObject *Unwinder_describe_gramine(PyObject *object, PyObject *args);
PyObject *Unwinder_answer(PyObject *object, PyObject *args);
PyObject *Unwinder_stop_answering(PyObject *object, PyObject *args);
PyObject *Unwinder_take(PyObject *object, PyObject *args);
PyObject *Unwinder_events(PyObject *object, PyObject *unused);
PyObject *Unwinder_unmoved_s(PyObject *object, PyObject *args);

/* binding_languages.c */
void helper_init(struct helper *helper, PyObject *object);

/* binding_plain.c */
PyObject *Unwinder_find_code(PyObject *object, PyObject *args);
PyObject *Unwinder_walk(PyObject *object, PyObject *args);
PyObject *Unwinder_count(PyObject *object, PyObject *args);
PyObject *Unwinder_forget_process(PyObject *object, PyObject *args);
PyObject *Unwinder_stop_thread(PyObject *object, PyObject *args);
PyObject *Unwinder_resume_thread(PyObject *object, PyObject *unused);

/* binding_files.c */
PyObject *list_sections(PyObject *module, PyObject *args);
PyObject *locate_file(PyObject *module, PyObject *args);
PyObject *find_symbol(PyObject *module, PyObject *args);
PyObject *list_symbols(PyObject *module, PyObject *args);
PyObject *find_offsets(PyObject *module, PyObject *args);
