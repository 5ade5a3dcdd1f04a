/* Defines the Python module `_native` and its type `Unwinder`. collectors/_native.pyi documents
 * them. The other files binding_*.c hold further methods. */
#include "binding.h"

#include <cpuid.h>

#include "gramine/perf_data.h"
#include "unwind/debug_info.h"

#define MAX_INLINE_DEPTH 64

/* Returns -1 with an exception set if `word` is not among `words`, which end in NULL. */
static int index_of(const char *word, const char *const *words)
{
    for (int i = 0; words[i]; i++)
        if (!strcmp(word, words[i]))
            return i;
    PyErr_Format(PyExc_ValueError, "unknown role or landmark: %s", word);
    return -1;
}

static bool read_landmark(PyObject *row, struct sgxprof_landmark_name *entry_ret)
{
    /* These words are in the order of enum sgxprof_role and enum sgxprof_landmark. */
    static const char *const roles[] = {"program", "linker", "libos", "pal", NULL};
    static const char *const landmarks[] = {
        "file",        "timer_thread", "socket",  "syscall_entry",
        "false_frame", "no_cfi",       "handler", NULL};
    const char *role_word, *landmark_word, *name;
    int role, landmark;
    if (!PyArg_Parse(row, "(sss)", &role_word, &landmark_word, &name) ||
        (role = index_of(role_word, roles)) < 0 ||
        (landmark = index_of(landmark_word, landmarks)) < 0)
        return false;
    if (strlen(name) >= sizeof(entry_ret->name))
        return PyErr_Format(PyExc_ValueError, "too long a name: %s", name);
    *entry_ret = (struct sgxprof_landmark_name){.role = role, .landmark = landmark};
    strcpy(entry_ret->name, name);
    return true;
}

static PyObject *Unwinder_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *table = NULL, *languages = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O!O", (char *[]){"", "", NULL},
                                     &PyTuple_Type, &table, &languages))
        return NULL;
    Unwinder *self = (Unwinder *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    sgxprof_profile_init(&self->profile);
    helper_init(&self->helper, languages);
    self->profile.languages = languages == Py_None ? NULL : &self->helper.base;
    sgxprof_live_init(&self->live);
    sgxprof_table_init(&self->processes, sizeof(struct sgxprof_tracee *));
    sgxprof_tracer_init(&self->tracer);
    sgxprof_table_init(&self->spaces, sizeof(struct sgxprof_space));
    size_t count = self->profile.landmark_count = table ? PyTuple_Size(table) : 0;
    self->profile.landmarks = self->landmarks = PyMem_Calloc(count, sizeof(*self->landmarks));
    bool is_valid = self->landmarks || PyErr_NoMemory();
    for (size_t i = 0; is_valid && i < count; i++)
        is_valid = read_landmark(PyTuple_GetItem(table, i), &self->landmarks[i]);
    if (!is_valid)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void Unwinder_dealloc(PyObject *object)
{
    Unwinder *self = (Unwinder *)object;
    for (uint32_t id = 0; id < self->spaces.count; id++)
        sgxprof_space_deinit(sgxprof_table_value(&self->spaces, id));
    sgxprof_table_deinit(&self->spaces);
    for (uint32_t id = 0; id < self->processes.count; id++)
        sgxprof_tracee_destroy(
            *(struct sgxprof_tracee **)sgxprof_table_value(&self->processes, id));
    sgxprof_table_deinit(&self->processes);
    sgxprof_stopper_deinit(&self->stopper);
    sgxprof_live_deinit(&self->live);
    sgxprof_tracer_deinit(&self->tracer);
    sgxprof_profile_deinit(&self->profile);
    PyMem_Free(self->landmarks);
    Py_DECREF(self->helper.object);
    PyTypeObject *type = Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
}

static struct sgxprof_space *space_of(Unwinder *self, int file)
{
    uint32_t id;
    return sgxprof_table_intern(&self->spaces, &file, sizeof(file), &id)
               ? NULL
               : sgxprof_table_value(&self->spaces, id);
}

static PyObject *Unwinder_feed(PyObject *object, PyObject *args)
{
    Unwinder *self = (Unwinder *)object;
    int file, error = -ENOMEM;
    long long profiled_ns;
    Py_buffer data;
    size_t consumed = 0;
    if (!PyArg_ParseTuple(args, "iy*L", &file, &data, &profiled_ns))
        return NULL;
    self->profile.profiled_ns = profiled_ns;
    struct sgxprof_space *space = space_of(self, file);
    if (space) {
        Py_BEGIN_ALLOW_THREADS
        error = sgxprof_perf_data_feed(&self->profile, space, data.buf, data.len, &consumed);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&data);
    if (error && error != -EBADMSG)
        return raise_error(error);
    return Py_BuildValue("nN", consumed, PyBool_FromLong(error));
}

static PyObject *Unwinder_forget(PyObject *object, PyObject *args)
{
    int file;
    if (!PyArg_ParseTuple(args, "i", &file))
        return NULL;
    struct sgxprof_space *space = space_of((Unwinder *)object, file);
    if (!space)
        return raise_error(-ENOMEM);
    sgxprof_space_deinit(space);
    Py_RETURN_NONE;
}

static PyObject *Unwinder_set_in_load(PyObject *object, PyObject *flag)
{
    ((Unwinder *)object)->profile.in_load = flag == Py_True;
    Py_RETURN_NONE;
}

static PyObject *Unwinder_peaks(PyObject *object, PyObject *Py_UNUSED(unused))
{
    Unwinder *self = (Unwinder *)object;
    const struct sgxprof_table *processes = &self->live.processes;
    sgxprof_live_read_peaks(&self->live, &self->profile);
    PyObject *list = PyList_New(0);
    for (uint32_t id = 0; list && id < processes->count; id++) {
        const struct sgxprof_live_process *process = sgxprof_table_value(processes, id);
        if (process->is_loader)
            append(&list, Py_BuildValue("IKK", *(const uint32_t *)sgxprof_table_key(processes, id),
                                        (unsigned long long)process->peak_bytes,
                                        (unsigned long long)process->arenas.without_bytes));
    }
    return list;
}

static PyObject *Unwinder_processes(PyObject *object, PyObject *Py_UNUSED(unused))
{
    const struct sgxprof_table *processes = &((Unwinder *)object)->live.processes;
    PyObject *list = PyList_New(0);
    for (uint32_t id = 0; list && id < processes->count; id++) {
        const struct sgxprof_live_process *process = sgxprof_table_value(processes, id);
        if (process->is_loader)
            append(&list, Py_BuildValue("IyK", *(const uint32_t *)sgxprof_table_key(processes, id),
                                        process->command,
                                        (unsigned long long)process->peak_outside_forks_bytes));
    }
    return list;
}

static PyObject *Unwinder_trace(PyObject *object, PyObject *args)
{
    int pid, instructions, mappings;
    if (!PyArg_ParseTuple(args, "ipp", &pid, &instructions, &mappings))
        return NULL;
    ((Unwinder *)object)->tracer.follows_mappings = mappings;
    int error = sgxprof_tracer_attach(&((Unwinder *)object)->tracer, pid, instructions);
    return error ? raise_error(error) : Py_NewRef(Py_None);
}

static PyObject *Unwinder_advance(PyObject *object, PyObject *Py_UNUSED(unused))
{
    static const char *const pauses[] = {"forking", "leaving", "executed",
                                         "mapping", "idle",    "ended"};
    Unwinder *self = (Unwinder *)object;
    enum sgxprof_pause pause;
    uint32_t pid;
    int error = sgxprof_tracer_advance(&self->tracer, &self->profile, &pause, &pid);
    return error ? raise_error(error)
                 : Py_BuildValue("sIi", pauses[pause], pid, self->tracer.status);
}

static PyObject *Unwinder_mapping_call(PyObject *object, PyObject *Py_UNUSED(unused))
{
    const struct sgxprof_mapping_call *mapping = &((Unwinder *)object)->tracer.mapping;
    const uint64_t *arguments = mapping->arguments;
    return Py_BuildValue("ii(KKKK)NNKINN", mapping->tid, mapping->call.number, arguments[0],
                         arguments[1], arguments[2], arguments[3],
                         PyBool_FromLong(mapping->has_returned),
                         PyBool_FromLong(mapping->call.failed), mapping->result,
                         mapping->call.stack, PyBool_FromLong(mapping->is_own_call),
                         path_of(mapping->call.target));
}

static PyObject *Unwinder_calls(PyObject *object, PyObject *Py_UNUSED(unused))
{
    const struct sgxprof_table *calls = &((Unwinder *)object)->tracer.calls;
    PyObject *list = PyList_New(0);
    for (uint32_t id = 0; list && id < calls->count; id++) {
        const struct sgxprof_call *call = sgxprof_table_key(calls, id);
        const struct sgxprof_call_totals *totals = sgxprof_table_value(calls, id);
        append(&list,
               Py_BuildValue("IiINNKKK", call->stack, call->number, call->detail,
                             PyBool_FromLong(call->failed), path_of(call->target),
                             (unsigned long long)totals->calls, (unsigned long long)totals->bytes,
                             (unsigned long long)totals->pieces));
    }
    return list;
}

static PyObject *Unwinder_threads(PyObject *object, PyObject *Py_UNUSED(unused))
{
    struct sgxprof_tracer *tracer = &((Unwinder *)object)->tracer;
    PyObject *list = PyList_New(0);
    for (uint32_t id = 0, owner; list && id < tracer->threads.count; id++) {
        const struct sgxprof_traced_thread *thread = sgxprof_table_value(&tracer->threads, id);
        if (sgxprof_table_intern(&tracer->processes, &thread->pid, sizeof(thread->pid), &owner)) {
            Py_DECREF(list);
            return raise_error(-ENOMEM);
        }
        const struct sgxprof_traced_process *process =
            sgxprof_table_value(&tracer->processes, owner);
        append(&list, Py_BuildValue("IIKKN", thread->pid, process->most_threads,
                                    (unsigned long long)thread->events[0],
                                    (unsigned long long)thread->events[1],
                                    PyBool_FromLong(thread->mallocs >= SGXPROF_MOST_MALLOCS)));
    }
    return list;
}

static PyObject *Unwinder_modules(PyObject *object, PyObject *Py_UNUSED(unused))
{
    static const char *const states[] = {"unused", "open", "missing", "changed"};
    const struct sgxprof_table *modules = &((Unwinder *)object)->profile.modules;
    PyObject *list = PyList_New(0);
    for (uint32_t id = 0; list && id < modules->count; id++) {
        struct sgxprof_module *module = *(struct sgxprof_module **)sgxprof_table_value(modules, id);
        if (!module) {
            Py_DECREF(list);
            return raise_error(-ENOMEM);
        }
        const uint8_t *build_id = (const uint8_t *)"";
        bool open = module->state == SGXPROF_MODULE_OPEN;
        size_t size = open ? sgxprof_module_build_id(module, &build_id) : 0;
        bool stripped = open && module->symbols_loaded && !module->has_symbol_table;
        append(&list, Py_BuildValue("Nsy#", text(module->path),
                                    stripped ? "stripped" : states[module->state], build_id,
                                    (Py_ssize_t)size));
    }
    return list;
}

static PyObject *describe(const struct sgxprof_location *location, bool with_lines)
{
    struct sgxprof_module *module = location->module;
    struct sgxprof_source sources[MAX_INLINE_DEPTH] = {0};
    size_t count = 1;
    uint64_t offset = location->offset;
    if (module && module->state == SGXPROF_MODULE_OPEN) {
        count =
            sgxprof_debug_sources(module, location->address, with_lines, MAX_INLINE_DEPTH, sources);
        const struct sgxprof_symbol *symbol = sgxprof_module_function(module, location->address);
        if (symbol)
            sources[0].function = symbol->name;
        else if (!location->frame ||
                 !sgxprof_module_function_start(module, location->address, &offset))
            offset = location->address;
    }
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        append(&list, Py_BuildValue("NNi", text(sources[i].function), text(sources[i].file),
                                    sources[i].line));
    return Py_BuildValue("iKKN", module ? (int)module->id : -1, (unsigned long long)offset,
                         (unsigned long long)location->address, list);
}

static PyObject *Unwinder_locations(PyObject *object, PyObject *with_lines)
{
    const struct sgxprof_profile *profile = &((Unwinder *)object)->profile;
    PyObject *list = PyList_New(0);
    for (uint32_t id = 0; list && id < profile->locations.count; id++) {
        const struct sgxprof_location *location = sgxprof_profile_location(profile, id);
        append(&list, location ? describe(location, with_lines == Py_True) : raise_error(-ENOMEM));
    }
    return list;
}

static PyObject *Unwinder_stacks(PyObject *object, PyObject *args)
{
    const struct sgxprof_table *stacks = &((Unwinder *)object)->profile.stacks;
    unsigned first, count;
    if (!PyArg_ParseTuple(args, "II", &first, &count))
        return NULL;
    PyObject *list = PyList_New(0);
    for (size_t id = first; list && id < stacks->count && id - first < count; id++) {
        const struct sgxprof_stack *stack = sgxprof_table_key(stacks, id);
        const struct sgxprof_counts *counts = sgxprof_table_value(stacks, id);
        append(&list,
               Py_BuildValue(
                   "y#(IBNBhBHH)(KK)KKK", stack->locations,
                   (Py_ssize_t)(stack->depth * sizeof(uint32_t)), stack->pid, stack->phase,
                   PyBool_FromLong(stack->by_trap), stack->trap, stack->syscall, stack->cut,
                   stack->event, stack->file, (unsigned long long)counts->stacks_read,
                   (unsigned long long)counts->weight_squares, (unsigned long long)counts->samples,
                   (unsigned long long)counts->request_bytes, (unsigned long long)counts->host_ns));
    }
    return list;
}

static PyObject *Unwinder_languages(PyObject *object, PyObject *Py_UNUSED(unused))
{
    return Py_NewRef(((Unwinder *)object)->helper.object);
}

static PyMethodDef Unwinder_methods[] = {
    {"languages", Unwinder_languages, METH_NOARGS, NULL},
    {"feed", Unwinder_feed, METH_VARARGS, NULL},
    {"forget", Unwinder_forget, METH_VARARGS, NULL},
    {"describe_gramine", Unwinder_describe_gramine, METH_VARARGS, NULL},
    {"answer", Unwinder_answer, METH_VARARGS, NULL},
    {"stop_answering", Unwinder_stop_answering, METH_VARARGS, NULL},
    {"take", Unwinder_take, METH_VARARGS, NULL},
    {"events", Unwinder_events, METH_NOARGS, NULL},
    {"unmoved_s", Unwinder_unmoved_s, METH_VARARGS, NULL},
    {"find_code", Unwinder_find_code, METH_VARARGS, NULL},
    {"walk", Unwinder_walk, METH_VARARGS, NULL},
    {"count", Unwinder_count, METH_VARARGS, NULL},
    {"forget_process", Unwinder_forget_process, METH_VARARGS, NULL},
    {"stop_thread", Unwinder_stop_thread, METH_VARARGS, NULL},
    {"resume_thread", Unwinder_resume_thread, METH_NOARGS, NULL},
    {"set_in_load", Unwinder_set_in_load, METH_O, NULL},
    {"peaks", Unwinder_peaks, METH_NOARGS, NULL},
    {"processes", Unwinder_processes, METH_NOARGS, NULL},
    {"trace", Unwinder_trace, METH_VARARGS, NULL},
    {"advance", Unwinder_advance, METH_NOARGS, NULL},
    {"mapping_call", Unwinder_mapping_call, METH_NOARGS, NULL},
    {"calls", Unwinder_calls, METH_NOARGS, NULL},
    {"threads", Unwinder_threads, METH_NOARGS, NULL},
    {"modules", Unwinder_modules, METH_NOARGS, NULL},
    {"locations", Unwinder_locations, METH_O, NULL},
    {"stacks", Unwinder_stacks, METH_VARARGS, NULL},
    {0},
};

static PyType_Spec Unwinder_spec = {
    .name = "sgxprof.collectors._native.Unwinder",
    .basicsize = sizeof(Unwinder),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = (PyType_Slot[]){{Py_tp_new, Unwinder_new},
                             {Py_tp_dealloc, Unwinder_dealloc},
                             {Py_tp_methods, Unwinder_methods},
                             {0}},
};

static PyObject *cpuid(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned leaf, subleaf, a = 0, b = 0, c = 0, d = 0;
    if (!PyArg_ParseTuple(args, "II", &leaf, &subleaf))
        return NULL;
    __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d);
    return Py_BuildValue("IIII", a, b, c, d);
}

static PyMethodDef functions[] = {
    {"find_offsets", find_offsets, METH_VARARGS, NULL},
    {"locate_file", locate_file, METH_VARARGS, NULL},
    {"find_symbol", find_symbol, METH_VARARGS, NULL},
    {"list_symbols", list_symbols, METH_VARARGS, NULL},
    {"list_sections", list_sections, METH_VARARGS, NULL},
    {"cpuid", cpuid, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1,
                                        .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    PyObject *type = module ? PyType_FromSpec(&Unwinder_spec) : NULL;
    if (!type || PyModule_AddType(module, (PyTypeObject *)type))
        Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
