/* The methods of `Unwinder` that read the stacks of an ordinary process, from registers that the
 * caller has found, and that stop one of its threads for that. */
#include <sys/param.h>

#include "binding.h"

static struct sgxprof_tracee *process_of(Unwinder *self, uint32_t pid)
{
    uint32_t id;
    if (sgxprof_table_intern(&self->processes, &pid, sizeof(pid), &id))
        return NULL;
    struct sgxprof_tracee **process = sgxprof_table_value(&self->processes, id);
    /* A part of it may be an enclave, in which each word is slow to read. */
    if (!*process && (*process = sgxprof_tracee_create(pid)))
        (*process)->remote.reads_ahead = false;
    return *process;
}

PyObject *Unwinder_find_code(PyObject *object, PyObject *args)
{
    Unwinder *self = (Unwinder *)object;
    const char *path = NULL;
    unsigned long long base = 0;
    uint32_t pid;
    if (!PyArg_ParseTuple(args, "I|yK", &pid, &path, &base))
        return NULL;
    struct sgxprof_tracee *process = process_of(self, pid);
    if (!process)
        return raise_error(-ENOMEM);
    if (!path) {
        int error = sgxprof_tracee_find_code(process, &self->profile, pid, false);
        return error ? raise_error(error) : Py_NewRef(Py_None);
    }
    struct sgxprof_module *module = sgxprof_profile_module(&self->profile, path);
    int error = module ? 0 : -ENOMEM;
    struct sgxprof_span span;
    for (size_t i = 0; !error && sgxprof_module_open(module, 0) && i < module->segment_count; i++)
        if (sgxprof_module_code_span(module, i, &span))
            error = sgxprof_space_map(
                &process->space,
                (struct sgxprof_mapping){base + span.address, span.size, span.offset, module});
    return error ? raise_error(error) : Py_NewRef(Py_None);
}

PyObject *Unwinder_walk(PyObject *object, PyObject *args)
{
    Unwinder *self = (Unwinder *)object;
    uint64_t registers[SGXPROF_REGISTERS] = {0};
    struct sgxprof_sample sample;
    unsigned long long pc, sp, fp;
    int in_one_file;
    uint32_t pid;
    if (!PyArg_ParseTuple(args, "IKKKp", &pid, &pc, &sp, &fp, &in_one_file))
        return NULL;
    registers[SGXPROF_RIP] = pc;
    registers[SGXPROF_RSP] = sp;
    registers[SGXPROF_RBP] = fp;
    struct sgxprof_tracee *process = process_of(self, pid);
    if (process)
        sgxprof_remote_forget(&process->remote);
    if (!process || sgxprof_unwind(&self->profile, &process->space, NULL, registers,
                                   &process->remote.memory, &sample))
        return raise_error(-ENOMEM);
    const uint32_t *ids = sample.stack.locations;
    const struct sgxprof_module *first = sgxprof_profile_location(&self->profile, ids[0])->module;
    size_t depth = 0;
    while (first && depth < sample.stack.depth &&
           (!in_one_file || sgxprof_profile_location(&self->profile, ids[depth])->module == first))
        depth++;
    return PyBytes_FromStringAndSize((const char *)ids, depth * sizeof(*ids));
}

PyObject *Unwinder_count(PyObject *object, PyObject *args)
{
    Unwinder *self = (Unwinder *)object;
    struct sgxprof_stack stack = {.syscall = -1};
    unsigned long long weight, host_ns;
    const char *ids;
    Py_ssize_t bytes;
    uint32_t pid, id;
    if (!PyArg_ParseTuple(args, "Iy#HKK", &pid, &ids, &bytes, &stack.event, &weight, &host_ns))
        return NULL;
    stack.depth = MIN(bytes / sizeof(uint32_t), (size_t)SGXPROF_MAX_DEPTH);
    memcpy(stack.locations, ids, stack.depth * sizeof(uint32_t));
    struct sgxprof_tracee *process = process_of(self, pid);
    struct sgxprof_counts counts = sgxprof_counts_weighted(weight, 0, 0);
    counts.host_ns = host_ns;
    if (!stack.depth)
        return raise_error(-EINVAL);
    if (!process)
        return raise_error(-ENOMEM);
    int error = sgxprof_profile_count(&self->profile, &process->space, &stack, counts, &id);
    return error ? raise_error(error) : PyLong_FromUnsignedLong(id);
}

PyObject *Unwinder_forget_process(PyObject *object, PyObject *args)
{
    struct sgxprof_table *processes = &((Unwinder *)object)->processes;
    uint32_t pid, id;
    if (!PyArg_ParseTuple(args, "I", &pid))
        return NULL;
    if (sgxprof_table_intern(processes, &pid, sizeof(pid), &id))
        return raise_error(-ENOMEM);
    struct sgxprof_tracee **process = sgxprof_table_value(processes, id);
    sgxprof_tracee_destroy(*process);
    *process = NULL;
    Py_RETURN_NONE;
}

PyObject *Unwinder_stop_thread(PyObject *object, PyObject *args)
{
    struct user_regs_struct registers;
    uint32_t pid, tid;
    if (!PyArg_ParseTuple(args, "II", &pid, &tid))
        return NULL;
    int error = sgxprof_stopper_stop(&((Unwinder *)object)->stopper, pid, tid, &registers);
    if (error)
        return raise_error(error);
    return Py_BuildValue("KKKKKK", registers.rip, registers.rsp, registers.rbp, registers.rax,
                         registers.rbx, registers.gs_base);
}

PyObject *Unwinder_resume_thread(PyObject *object, PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(sgxprof_stopper_resume(&((Unwinder *)object)->stopper));
}
