/* Opens the files that one of Gramine's enclaves has mapped.
 * files.h has the contracts. */
#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>

#include "../kernel.h"
#include "../unwind/cleanup.h"
#include "../unwind/paths.h"

#define MAX_VDSO_BYTES (1 << 16)

/* Every time query passes through the LibOS's vDSO, which exists only in enclave memory. */
static void open_vdso(struct sgxprof_enclave *enclave, struct sgxprof_module *module, uint64_t base)
{
    Elf64_Ehdr header;
    if (module->state != SGXPROF_MODULE_UNOPENED ||
        !sgxprof_remote_read(&enclave->remote, base, sizeof(header), &header))
        return;
    size_t size = header.e_shoff + (size_t)header.e_shnum * header.e_shentsize;
    CLEANUP_FREE uint8_t *image = size <= MAX_VDSO_BYTES ? malloc(size) : NULL;
    CLEANUP_CLOSE int fd = syscall(SYS_memfd_create, "vdso", MFD_CLOEXEC);
    if (image && sgxprof_remote_read(&enclave->remote, base, size, image) &&
        write(fd, image, size) == (ssize_t)size)
        sgxprof_module_open_fd(module, fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

int sgxprof_gramine_open(struct sgxprof_enclave *enclave, struct sgxprof_profile *profile,
                         const char *name, uint64_t base, struct sgxprof_module **module_ret)
{
    char path[PATH_MAX];
    bool is_vdso = !strcmp(name, SGXPROF_VDSO_NAME);
    *module_ret = NULL;
    if (!is_vdso && sgxprof_locate_file(enclave->space.pid, name, path))
        return 0;
    struct sgxprof_module *module =
        is_vdso ? sgxprof_profile_module(profile, name) : sgxprof_profile_file(profile, path);
    if (!module)
        return -ENOMEM;
    if (is_vdso)
        open_vdso(enclave, module, base);
    *module_ret = sgxprof_module_open(module, 0) ? module : NULL;
    return 0;
}

void sgxprof_gramine_find_totals(struct sgxprof_enclave *enclave, struct sgxprof_module *libos,
                                 uint64_t base)
{
    uint64_t address;
    if (!enclave->peak_address &&
        sgxprof_module_find_symbol(libos, "g_peak_total_memory_size", &address))
        enclave->peak_address = base + address;
    if (!enclave->mapped_address &&
        sgxprof_module_find_symbol(libos, "g_total_memory_size", &address))
        enclave->mapped_address = base + address;
}
