/* One ELF file: its segments, symbols and code.
 *
 * A module outlives its file: once open, it keeps reading the inode that it opened. Addresses are
 * the file's own virtual addresses. Returned strings belong to the module. */
#pragma once

#include <elfutils/libdwfl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum sgxprof_module_state {
    SGXPROF_MODULE_UNOPENED,
    SGXPROF_MODULE_OPEN,
    SGXPROF_MODULE_MISSING, /* absent, unreadable or not x86-64 ELF */
    SGXPROF_MODULE_CHANGED, /* not the file that was profiled, so never used for names */
};

enum sgxprof_role {
    SGXPROF_ROLE_PROGRAM, /* the application and its libraries */
    SGXPROF_ROLE_LINKER,
    SGXPROF_ROLE_LIBOS, /* serves the application's system calls */
    SGXPROF_ROLE_PAL,   /* enters and leaves the enclave */
};

struct sgxprof_symbol {
    uint64_t start, size;
    const char *name;
    int rank;
    bool sized; /* by the file, rather than by the end of its section */
};

struct sgxprof_module {
    char *path;
    uint32_t id;
    enum sgxprof_role role;
    enum sgxprof_module_state state;
    bool recognised;
    unsigned help;         /* enum sgxprof_help, once it is recognised */
    bool has_symbol_table; /* more than the dynamic symbols; known once a symbol was looked up */

    dev_t device; /* with the inode, which file was opened by its path */
    ino_t inode;
    char *debug_folders; /* where separate debug files are looked for, or NULL for the default */
    Dwfl_Callbacks callbacks;
    Dwfl *dwfl;
    Dwfl_Module *handle;
    Elf *elf;
    uint64_t bias; /* libdwfl's address minus the file's */
    const Elf64_Phdr *segments;
    size_t segment_count;
    bool symbols_loaded;
    struct sgxprof_symbol *symbols; /* functions, sorted by start */
    size_t symbol_count;
};

/* Returns NULL when out of memory. Does not touch the file. */
struct sgxprof_module *sgxprof_module_create(const char *path, uint32_t id);
void sgxprof_module_destroy(struct sgxprof_module *module);

/* Opens the file on first use and says whether it is usable. A file changed after `profiled_ns`
 * (since the epoch) is not; 0 accepts any. */
bool sgxprof_module_open(struct sgxprof_module *module, int64_t profiled_ns);
/* The same for an image that has no path. Takes over `fd`. */
bool sgxprof_module_open_fd(struct sgxprof_module *module, int fd);

/* The rest needs an open module. */

/* The page-aligned span of an executable segment, as a loader maps it. */
struct sgxprof_span {
    uint64_t address, size, offset;
};
bool sgxprof_module_code_span(const struct sgxprof_module *module, size_t segment,
                              struct sgxprof_span *span_ret);

/* The file's bytes at `address`, or NULL unless all `size` are there. */
const uint8_t *sgxprof_module_bytes(const struct sgxprof_module *module, uint64_t address,
                                    size_t size);

/* The function that contains `address`, or NULL. A neighbour is never offered instead. */
const struct sgxprof_symbol *sgxprof_module_function(struct sgxprof_module *module,
                                                     uint64_t address);
/* Where the function around `address` starts by the unwind index, which stripping keeps. */
bool sgxprof_module_function_start(const struct sgxprof_module *module, uint64_t address,
                                   uint64_t *start_ret);
/* Finds any symbol by name. Linear. */
bool sgxprof_module_find_symbol(struct sgxprof_module *module, const char *name,
                                uint64_t *address_ret);
/* Returns the build ID's length, 0 if there is none. */
size_t sgxprof_module_build_id(struct sgxprof_module *module, const uint8_t **bytes_ret);
