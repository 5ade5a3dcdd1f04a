/* The methods of `Unwinder` that read stacks from Gramine's running enclaves. They wrap
 * live/held.h. */
#include "binding.h"
#include "live/held.h"

PyObject *Unwinder_describe_gramine(PyObject *object, PyObject *args)
{
    struct sgxprof_gramine_reader *reader = &((Unwinder *)object)->gramine;
    const char *layout, *pal, *libos;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#yy", &layout, &size, &pal, &libos))
        return NULL;
    if (size != sizeof(reader->layout))
        return raise_error(-EINVAL);
    memcpy(&reader->layout, layout, size);
    snprintf(reader->pal, sizeof(reader->pal), "%s", pal);
    snprintf(reader->libos, sizeof(reader->libos), "%s", libos);
    sgxprof_gramine_reader_init(reader);
    Py_RETURN_NONE;
}

static bool is_usable(const Unwinder *self, const Py_buffer *shared)
{
    return self->gramine.base.contexts && shared->len == sizeof(struct probe_shared);
}

static void listen_in_python(void *listener, uint32_t pid, uint64_t notice, uint32_t stack,
                             const char *command)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(listener, "IKIN", pid, (unsigned long long)notice,
                                             stack, text(command));
    if (!result)
        PyErr_WriteUnraisable(listener);
    Py_XDECREF(result);
    PyGILState_Release(state);
}

PyObject *Unwinder_answer(PyObject *object, PyObject *args)
{
    Unwinder *self = (Unwinder *)object;
    Py_buffer shared;
    int duration_ms, error = -EINVAL;
    PyObject *listener = NULL;
    if (!PyArg_ParseTuple(args, "w*i|O", &shared, &duration_ms, &listener))
        return NULL;
    self->live.listen = listener ? listen_in_python : NULL;
    self->live.listener = listener;
    if (is_usable(self, &shared)) {
        Py_BEGIN_ALLOW_THREADS
        sgxprof_held_answer_promptly();
        do
            error = sgxprof_held_serve(&self->live, &self->gramine.base, &self->profile, shared.buf,
                                       duration_ms, &self->stops_answering);
        while (!error && !self->stops_answering);
        sgxprof_held_dismiss(shared.buf);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&shared);
    return error ? raise_error(error) : Py_NewRef(Py_None);
}

PyObject *Unwinder_stop_answering(PyObject *object, PyObject *args)
{
    Unwinder *self = (Unwinder *)object;
    Py_buffer shared;
    if (!PyArg_ParseTuple(args, "w*", &shared))
        return NULL;
    self->stops_answering = true;
    if (is_usable(self, &shared))
        sgxprof_held_ring(shared.buf);
    PyBuffer_Release(&shared);
    Py_RETURN_NONE;
}

PyObject *Unwinder_take(PyObject *object, PyObject *args)
{
    Unwinder *self = (Unwinder *)object;
    unsigned long long tcs, weight, generation;
    struct sgxprof_held held = {0};
    int is_running;
    uint32_t stack;
    if (!PyArg_ParseTuple(args, "IIKpHKK", &held.pid, &held.tid, &tcs, &is_running, &held.event,
                          &weight, &generation))
        return NULL;
    if (!self->gramine.base.contexts)
        return raise_error(-EINVAL);
    held.tcs = tcs;
    held.weight = weight;
    held.generation = generation;
    held.outside = SGXPROF_IN_OCALL;
    const struct sgxprof_reader *reader = &self->gramine.base;
    int error = is_running ? sgxprof_held_take_running(&self->live, reader, &self->profile,
                                                       &self->stopper, held, &stack)
                           : sgxprof_held_take(&self->live, reader, &self->profile, &held, &stack);
    if (error == -ENOMEM)
        return raise_error(error);
    return error ? Py_NewRef(Py_None) : PyLong_FromUnsignedLong(stack);
}

PyObject *Unwinder_events(PyObject *object, PyObject *Py_UNUSED(unused))
{
    struct sgxprof_live *live = &((Unwinder *)object)->live;
    uint64_t first = live->events_taken,
             end = __atomic_load_n(&live->events_added, __ATOMIC_ACQUIRE);
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (end - first) * sizeof(live->events[0]));
    for (uint64_t at = first; bytes && at < end; at++)
        memcpy(PyBytes_AsString(bytes) + (at - first) * sizeof(live->events[0]),
               &live->events[at % SGXPROF_EVENTS], sizeof(live->events[0]));
    __atomic_store_n(&live->events_taken, end, __ATOMIC_RELEASE);
    return bytes;
}

PyObject *Unwinder_unmoved_s(PyObject *object, PyObject *args)
{
    struct sgxprof_table *threads = &((Unwinder *)object)->live.threads;
    uint32_t tid, id;
    if (!PyArg_ParseTuple(args, "I", &tid))
        return NULL;
    if (sgxprof_table_intern(threads, &tid, sizeof(tid), &id))
        return raise_error(-ENOMEM);
    const struct sgxprof_live_thread *thread = sgxprof_table_value(threads, id);
    return PyFloat_FromDouble((thread->seen_ms - thread->moved_ms) / 1e3);
}
