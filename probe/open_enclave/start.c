/* Looks for Open Enclave's host runtime as a process starts, and hooks it if it is a known one. */
#include <errno.h>
#include <sys/stat.h>

#include "open_enclave.h"

/* The runtime states no version of its own, only that of its contract with debuggers. */
#define CONTRACT_VERSION 2

void report_trouble(enum probe_trouble trouble)
{
    int saved_errno = errno;
    if (join())
        STORE(shared->trouble, trouble);
    errno = saved_errno;
}

/* Runtimes from before the entry through the vDSO lay an ECALL's context out in another way. */
static bool is_known_version(const struct symbol_table *table)
{
    const uint32_t *contract = symbol_table_find(table, "oe_debugger_contract_version");
    /* The linker may have dropped that variable, since no code uses it. */
    if (contract && *contract != CONTRACT_VERSION)
        return false;
    return symbol_table_find(table, "oe_vdso_enter");
}

/* This folder has two links, and one more for each thread. */
static bool has_one_thread(void)
{
    struct stat status;
    return !stat("/proc/self/task", &status) && status.st_nlink == 3;
}

static enum probe_trouble hook_runtime(const struct symbol_table *table, bool is_library,
                                       uint8_t *stubs)
{
    /* The program's own code has not begun, but a library's constructor may have run. */
    if (runtime_hooks[HOOK_CREATE].original || (is_library && !has_one_thread()))
        return PROBE_UNKNOWN_TABLE;
    if (!is_known_version(table))
        return PROBE_UNKNOWN_LAYOUT;
    for (struct hook *hook = runtime_hooks; hook < runtime_hooks + HOOK_COUNT; hook++) {
        hook->function = symbol_table_find(table, hook->name);
        if (!hook->function && !hook->is_optional)
            return PROBE_UNKNOWN_LAYOUT;
    }
    return hooks_install(runtime_hooks, HOOK_COUNT, stubs);
}

static int look_into(struct dl_phdr_info *file, size_t size, void *data)
{
    (void)size, (void)data;
    struct symbol_table table;
    bool is_library = *file->dlpi_name;
    if (!symbol_table_init(file, is_library ? file->dlpi_name : "/proc/self/exe", &table))
        return 0;
    const void *create = symbol_table_find(&table, runtime_hooks[HOOK_CREATE].name);
    /* The stubs come first, since the shared memory may fill all the space near a library. */
    uint8_t *stubs = create ? hooks_map_stubs(create) : NULL;
    /* Under a limit on memory, joining fails, and the program's code is left as it is. */
    if (create && join()) {
        enum probe_trouble trouble = hook_runtime(&table, is_library, stubs);
        if (trouble)
            report_trouble(trouble);
    }
    symbol_table_deinit(&table);
    return 0;
}

__attribute__((constructor)) static void start(void)
{
    int saved_errno = errno;
    dl_iterate_phdr(look_into, NULL);
    errno = saved_errno;
}
