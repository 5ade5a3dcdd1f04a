/* The probe for Open Enclave. probe/calls/calls.h has the rules that its code keeps.
 *
 * Open Enclave's host runtime is linked statically, so a preloaded library stands in front of
 * nothing. Before the program starts, the probe finds a few functions of that runtime in the symbol
 * table, and writes a jump to a stand-in over the start of each. That changes only the process's
 * private copy of the host's code: no file, and nothing that an enclave's measurement covers.
 *
 * The table of OCALLs is left as it is, since Edgeless RT decides by its pointers which OCALLs may
 * be cancelled. */
#pragma once

#include <link.h>

#include "../calls/calls.h"

/* A hook leads the calls of one function to its stand-in. */
struct hook {
    const char *name;
    void *stand_in;
    bool is_optional; /* The linker may have dropped the function, if nothing calls it. */
    uint8_t *function;
    void *original; /* Calling this does what the function did. */
};

/* symbols.c */
struct symbol_table {
    const Elf64_Sym *symbols;
    size_t count;
    const char *names;
    size_t names_bytes;
    uint64_t bias;
    void *mapping;
    size_t mapping_bytes;
};
/* Maps the symbol table of a loaded file. Returns false, with nothing to release, if the file has
 * none or is no longer the one that was loaded. */
bool symbol_table_init(const struct dl_phdr_info *file, const char *path,
                       struct symbol_table *table_ret);
void symbol_table_deinit(struct symbol_table *table);
/* Returns the address in memory of a symbol, or NULL. */
void *symbol_table_find(const struct symbol_table *table, const char *name);

/* hooks.c */
/* Returns how many bytes of whole instructions a jump would replace, or 0 unless all of those do
 * the same wherever they are. */
size_t hooks_movable_bytes(const uint8_t *code);
/* Returns a page for the stubs of hooks in this code, or NULL. It is never given back. */
uint8_t *hooks_map_stubs(const void *code);
/* Installs every hook that has a `function`, or none. No other thread may be in those functions. */
enum probe_trouble hooks_install(struct hook *hooks, size_t count, uint8_t *stubs);

/* stand_ins.c */
enum hook_index {
    HOOK_CREATE,
    HOOK_TERMINATE,
    HOOK_ECALL,
    HOOK_SWITCHLESS_ECALL,
    HOOK_OCALL,
    HOOK_HOST_FUNCTION,
    HOOK_COUNT,
};
extern struct hook runtime_hooks[HOOK_COUNT];

/* start.c */
/* Tells sgxprof why some calls are not counted. */
void report_trouble(enum probe_trouble trouble);
