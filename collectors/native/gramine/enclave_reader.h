/* Reads the debug enclaves of any build of Gramine, given its symbols and the offsets of a few
 * members of its structures. enclave_reader.c finds a thread's registers, and vma_map.c the files.
 */
#pragma once

#include <limits.h>

#include "../live/enclave.h"

/* collectors/runtimes/gramine/layout.py fills this in. layouts.toml beside it names the members. */
struct sgxprof_gramine_layout {
    uint64_t info; /* This is the address of the record that the loader keeps for debuggers. */
    uint64_t info_base, info_frame_bytes;
    uint64_t tcb_syscall_entry, tcb_ocall_context;
    uint64_t vma_file, vma_offset, vma_node, handle_uri; /* These are 0 if they must be searched. */
    uint64_t counts_memory; /* This is 0 if the LibOS's count of its memory must not be used. */
};

struct sgxprof_gramine_reader {
    struct sgxprof_reader base;
    struct sgxprof_gramine_layout layout;
    char pal[PATH_MAX], libos[PATH_MAX]; /* These are paths as the loader knows them. */
};

/* Fills in `base`. The caller fills in the other members. */
void sgxprof_gramine_reader_init(struct sgxprof_gramine_reader *reader);

/* The rest of this file is for enclave_reader.c and vma_map.c alone. */

struct sgxprof_gramine_registers {
    struct sgxprof_register_source base;
    uint64_t enclave_base, frame_bytes;
    uint64_t entry, tcb; /* These addresses belong to the thread that was located last. */
    bool has_seen_ocall_context;
};

struct sgxprof_module_list *sgxprof_vma_map_create(void);
