/* The functions of `_native` that locate a file, or read the symbols and debug info of an ELF file.
 */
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
    PyObject *path, *members;
    if (!PyArg_ParseTuple(args, "O&O!", PyUnicode_FSConverter, &path, &PyTuple_Type, &members))
        return NULL;
    struct sgxprof_module *module = sgxprof_module_create(PyBytes_AsString(path), 0);
    Py_DECREF(path);
    if (!module)
        return raise_error(-ENOMEM);
    bool is_open = sgxprof_module_open(module, 0);
    PyObject *list = PyList_New(0);
    for (Py_ssize_t i = 0; list && i < PyTuple_Size(members); i++) {
        const char *structure, *member;
        uint64_t offset;
        if (!PyArg_Parse(PyTuple_GetItem(members, i), "(ss)", &structure, &member))
            Py_CLEAR(list);
        else if (is_open && sgxprof_debug_offset(module, structure, member, &offset))
            append(&list, PyLong_FromUnsignedLongLong(offset));
        else
            append(&list, Py_NewRef(Py_None));
    }
    sgxprof_module_destroy(module);
    return list;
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
    for (Elf_Scn *section = NULL;
         list && readable && (section = elf_nextscn(module->elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type != SHT_NOBITS)
            append(&list,
                   Py_BuildValue("NKKK", text(elf_strptr(module->elf, names, header.sh_name)),
                                 (unsigned long long)header.sh_addr,
                                 (unsigned long long)header.sh_offset,
                                 (unsigned long long)header.sh_size));
    sgxprof_module_destroy(module);
    return list;
}
