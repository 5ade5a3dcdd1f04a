/* Where files are, and the symbols and debug info of ELF files. */
#include "binding.h"
#include "unwind/debug_info.h"
#include "unwind/paths.h"

PyObject *locate_file(PyObject *Py_UNUSED(self), PyObject *args)
{
    uint32_t pid;
    const char *name;
    char path[PATH_MAX];
    if (!PyArg_ParseTuple(args, "Iy", &pid, &name))
        return NULL;
    int error = sgxprof_locate_file(pid, name, path);
    return error ? raise_error(error) : PyBytes_FromString(path);
}

PyObject *find_symbol(PyObject *Py_UNUSED(self), PyObject *args)
{
    PyObject *path;
    const char *name;
    uint64_t address;
    if (!PyArg_ParseTuple(args, "O&s", PyUnicode_FSConverter, &path, &name))
        return NULL;
    struct sgxprof_module *module = sgxprof_module_create(PyBytes_AsString(path), 0);
    Py_DECREF(path);
    if (!module)
        return raise_error(-ENOMEM);
    bool found =
        sgxprof_module_open(module, 0) && sgxprof_module_find_symbol(module, name, &address);
    sgxprof_module_destroy(module);
    return found ? PyLong_FromUnsignedLongLong(address) : Py_NewRef(Py_None);
}

PyObject *find_offsets(PyObject *Py_UNUSED(self), PyObject *args)
{
    PyObject *path;
    const char *type, *members[2];
    uint64_t offsets[2];
    if (!PyArg_ParseTuple(args, "O&sss", PyUnicode_FSConverter, &path, &type, &members[0],
                          &members[1]))
        return NULL;
    struct sgxprof_module *module = sgxprof_module_create(PyBytes_AsString(path), 0);
    Py_DECREF(path);
    if (!module)
        return raise_error(-ENOMEM);
    bool found =
        sgxprof_module_open(module, 0) && sgxprof_debug_offsets(module, type, members, 2, offsets);
    sgxprof_module_destroy(module);
    return found
               ? Py_BuildValue("KK", (unsigned long long)offsets[0], (unsigned long long)offsets[1])
               : Py_NewRef(Py_None);
}

PyObject *list_symbols(PyObject *Py_UNUSED(self), PyObject *args)
{
    PyObject *path;
    const char *prefix = "";
    if (!PyArg_ParseTuple(args, "O&|s", PyUnicode_FSConverter, &path, &prefix))
        return NULL;
    struct sgxprof_module *module = sgxprof_module_create(PyBytes_AsString(path), 0);
    Py_DECREF(path);
    if (!module)
        return raise_error(-ENOMEM);
    PyObject *list = PyList_New(0);
    int total = sgxprof_module_open(module, 0) ? dwfl_module_getsymtab(module->handle) : 0;
    for (int i = 0; list && i < total; i++) {
        GElf_Sym symbol;
        GElf_Addr address;
        GElf_Word section;
        const char *name =
            dwfl_module_getsym_info(module->handle, i, &symbol, &address, &section, NULL, NULL);
        if (name && *name && section != SHN_UNDEF && !strncmp(name, prefix, strlen(prefix)))
            append(&list,
                   Py_BuildValue("NKK", text(name), (unsigned long long)address - module->bias,
                                 (unsigned long long)symbol.st_size));
    }
    sgxprof_module_destroy(module);
    return list;
}

PyObject *list_sections(PyObject *Py_UNUSED(self), PyObject *args)
{
    PyObject *path;
    size_t names;
    GElf_Shdr header;
    if (!PyArg_ParseTuple(args, "O&", PyUnicode_FSConverter, &path))
        return NULL;
    struct sgxprof_module *module = sgxprof_module_create(PyBytes_AsString(path), 0);
    Py_DECREF(path);
    if (!module)
        return raise_error(-ENOMEM);
    PyObject *list = PyList_New(0);
    bool readable = sgxprof_module_open(module, 0) && !elf_getshdrstrndx(module->elf, &names);
    for (Elf_Scn *one = NULL; list && readable && (one = elf_nextscn(module->elf, one));)
        if (gelf_getshdr(one, &header) && header.sh_type != SHT_NOBITS)
            append(&list,
                   Py_BuildValue("NKKK", text(elf_strptr(module->elf, names, header.sh_name)),
                                 (unsigned long long)header.sh_addr,
                                 (unsigned long long)header.sh_offset,
                                 (unsigned long long)header.sh_size));
    sgxprof_module_destroy(module);
    return list;
}
