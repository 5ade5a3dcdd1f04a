/* What DWARF says about an open module: source positions, inlining and structure layouts.
 * Strings belong to the module. */
#pragma once

#include "module.h"

struct sgxprof_source {
    const char *function; /* NULL where DWARF has no name */
    const char *file;     /* NULL where unknown or not asked for */
    int line;
};

/* Describes `address` as the real function followed by those inlined into it, each with the line
 * that it had reached. Returns how many there are, at least 1 and at most `capacity`. */
size_t sgxprof_debug_sources(struct sgxprof_module *module, uint64_t address, bool with_lines,
                             size_t capacity, struct sgxprof_source *sources_ret);

/* Finds the offset of a member of a structure, which is named by its tag or its typedef. The member
 * may be inside an anonymous union or structure. Returns false if the debug info lacks it. */
bool sgxprof_debug_offset(struct sgxprof_module *module, const char *type, const char *member,
                          uint64_t *offset_ret);
