/* Writes the caller's mappings and stack to stdout, as the records of a Gramine profile. */
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

extern char **environ;

static void put_header(uint32_t type, size_t size)
{
    uint64_t header = type | (uint64_t)(size + 8) << 48;
    fwrite(&header, 8, 1, stdout);
}

static int put_mappings(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    char *path = realpath(*object->dlpi_name ? object->dlpi_name : "/proc/self/exe", NULL);
    for (int i = 0; path && i < object->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &object->dlpi_phdr[i];
        uint64_t start = segment->p_vaddr & -4096,
                 end = (segment->p_vaddr + segment->p_filesz + 4095) & -4096;
        uint64_t fields[] = {0x700000007, object->dlpi_addr + start, end - start,
                             segment->p_offset & -4096};
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
            put_header(1, sizeof(fields) + strlen(path) + 1);
            fwrite(fields, sizeof(fields), 1, stdout);
            fwrite(path, strlen(path) + 1, 1, stdout);
        }
    }
    free(path);
    return 0;
}

__attribute__((noinline)) static void take_sample(void)
{
    static ucontext_t context;
    static char copy[8192];
    getcontext(&context);
    const greg_t *r = context.uc_mcontext.gregs;
    uint64_t size = (char *)environ - (char *)r[REG_RSP];
    size = size < sizeof(copy) ? size : sizeof(copy);
    memcpy(copy, (char *)r[REG_RSP], size);
    greg_t fields[] = {r[REG_RIP], 0x700000007, 4000000,    0,          2,          r[REG_RAX],
                       r[REG_RBX], r[REG_RCX],  r[REG_RDX], r[REG_RSI], r[REG_RDI], r[REG_RBP],
                       r[REG_RSP], r[REG_RIP],  0,          r[REG_R8],  r[REG_R9],  0,
                       0,          r[REG_R12],  r[REG_R13], r[REG_R14], r[REG_R15], (greg_t)size};
    dl_iterate_phdr(put_mappings, NULL);
    put_header(9, sizeof(fields) + size + 8);
    fwrite(fields, sizeof(fields), 1, stdout);
    fwrite(copy, size, 1, stdout);
    fwrite(&size, 8, 1, stdout);
}
