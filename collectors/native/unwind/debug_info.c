/* Reads source lines, inlined functions and the offsets of members from DWARF, with libdw.
 * debug_info.h has the contracts. */
#include "debug_info.h"

#include <dwarf.h>
#include <string.h>

/* Deeper than any real nesting of namespaces and classes; bounds recursion on corrupt input. */
#define MAX_NESTING 32

static bool find_unit(Dwarf *dwarf, uint64_t address, Dwarf_Die *unit_ret)
{
    Dwarf_Aranges *ranges;
    size_t count;
    if (!dwarf_getaranges(dwarf, &ranges, &count) && count &&
        dwarf_addrdie(dwarf, address, unit_ret))
        return true;
    /* Clang and Go write no address index. */
    for (Dwarf_CU *unit = NULL; !dwarf_get_units(dwarf, unit, &unit, NULL, NULL, unit_ret, NULL);)
        if (dwarf_haspc(unit_ret, address) > 0)
            return true;
    return false;
}

static bool find_scope(Dwarf_Die *parent, uint64_t address, int nesting, Dwarf_Die *scope_ret)
{
    Dwarf_Die child;
    if (nesting > MAX_NESTING || dwarf_child(parent, &child))
        return false;
    do {
        switch (dwarf_tag(&child)) {
        case DW_TAG_subprogram:
        case DW_TAG_inlined_subroutine:
        case DW_TAG_lexical_block:
            if (dwarf_haspc(&child, address) > 0) {
                *scope_ret = child;
                return true;
            }
            break;
        case DW_TAG_namespace:
        case DW_TAG_module:
            if (find_scope(&child, address, nesting + 1, scope_ret))
                return true;
        }
    } while (!dwarf_siblingof(&child, &child));
    return false;
}

static const char *function_name(Dwarf_Die *scope)
{
    Dwarf_Attribute attribute;
    const char *name =
        dwarf_formstring(dwarf_attr_integrate(scope, DW_AT_linkage_name, &attribute));
    /* In C a linkage name is an internal alias, such as glibc's __GI_ ones. */
    if (name && (!strncmp(name, "_Z", 2) || !strncmp(name, "_R", 2)))
        return name;
    return dwarf_diename(scope);
}

static void set_call_site(Dwarf_Die *unit, Dwarf_Die *inlined, struct sgxprof_source *caller)
{
    Dwarf_Attribute attribute;
    Dwarf_Word file, line;
    Dwarf_Files *files;
    if (!dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &attribute), &file) &&
        !dwarf_formudata(dwarf_attr(inlined, DW_AT_call_line, &attribute), &line) &&
        !dwarf_getsrcfiles(unit, &files, NULL)) {
        caller->file = dwarf_filesrc(files, file, NULL, NULL);
        caller->line = line;
    }
}

size_t sgxprof_debug_sources(struct sgxprof_module *module, uint64_t address, bool with_lines,
                             size_t capacity, struct sgxprof_source *sources_ret)
{
    sources_ret[0] = (struct sgxprof_source){0};
    Dwarf_Addr bias;
    Dwarf *dwarf = dwfl_module_getdwarf(module->handle, &bias);
    Dwarf_Die unit;
    if (!dwarf || !find_unit(dwarf, address += module->bias - bias, &unit))
        return 1;

    size_t count = 1;
    for (Dwarf_Die scope = unit; count < capacity && find_scope(&scope, address, 0, &scope);) {
        if (dwarf_tag(&scope) == DW_TAG_subprogram) {
            sources_ret[0].function = function_name(&scope);
        } else if (dwarf_tag(&scope) == DW_TAG_inlined_subroutine) {
            if (with_lines)
                set_call_site(&unit, &scope, &sources_ret[count - 1]);
            sources_ret[count++] = (struct sgxprof_source){.function = function_name(&scope)};
        }
    }
    Dwarf_Line *line = with_lines ? dwarf_getsrc_die(&unit, address) : NULL;
    if (line && !dwarf_lineno(line, &sources_ret[count - 1].line))
        sources_ret[count - 1].file = dwarf_linesrc(line, NULL, NULL);
    return count;
}

static bool find_child(Dwarf_Die *parent, const char *name, Dwarf_Die *child_ret)
{
    if (dwarf_child(parent, child_ret))
        return false;
    do {
        const char *found = dwarf_diename(child_ret);
        if (found && !strcmp(found, name) && !dwarf_hasattr(child_ret, DW_AT_declaration))
            return true;
    } while (!dwarf_siblingof(child_ret, child_ret));
    return false;
}

static bool find_member(Dwarf_Die *structure, const char *name, int nesting, uint64_t *offset_ret)
{
    Dwarf_Die member, type;
    Dwarf_Attribute attribute;
    if (nesting > MAX_NESTING || dwarf_child(structure, &member))
        return false;
    do {
        /* The members of a union have no location, since they all begin at its start. */
        Dwarf_Word offset = 0;
        if (dwarf_tag(&member) != DW_TAG_member ||
            (dwarf_attr(&member, DW_AT_data_member_location, &attribute) &&
             dwarf_formudata(&attribute, &offset)))
            continue;
        const char *member_name = dwarf_diename(&member);
        if (member_name && !strcmp(member_name, name)) {
            *offset_ret = offset;
            return !dwarf_hasattr(&member, DW_AT_bit_size);
        }
        if (!member_name && dwarf_formref_die(dwarf_attr(&member, DW_AT_type, &attribute), &type) &&
            find_member(&type, name, nesting + 1, offset_ret)) {
            *offset_ret += offset;
            return true;
        }
    } while (!dwarf_siblingof(&member, &member));
    return false;
}

bool sgxprof_debug_offset(struct sgxprof_module *module, const char *type, const char *member,
                          uint64_t *offset_ret)
{
    Dwarf_Addr bias;
    Dwarf *dwarf = dwfl_module_getdwarf(module->handle, &bias);
    Dwarf_Die root, structure;
    for (Dwarf_CU *unit = NULL;
         dwarf && !dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &root, NULL);)
        if (find_child(&root, type, &structure) && !dwarf_peel_type(&structure, &structure) &&
            find_member(&structure, member, 0, offset_ret))
            return true;
    return false;
}
