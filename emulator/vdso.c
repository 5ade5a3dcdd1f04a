/*
 * On a machine with SGX, the SDK and Open Enclave enter through a function in the kernel's vDSO.
 * An exception in the enclave then raises no signal: the kernel reports it to that function.
 *
 * A runtime finds the function by reading the vDSO's symbols. So a file that names the function
 * and asks for the vDSO is a runtime. That starts the emulator, and the file gets a vDSO of ours.
 */
#include "interpose.h"

#include <string.h>
#include <sys/auxv.h>

#define ENTRY_NAME "__vdso_sgx_enter_enclave"
#define NAMES "\0.dynsym\0.dynstr\0" ENTRY_NAME
enum { SYMBOLS_NAME = 1, STRINGS_NAME = 9, ENTRY_SYMBOL_NAME = 17 }; /* offsets in NAMES */
enum { SYMBOLS_SECTION = 1, STRINGS_SECTION, SECTIONS };

/* An ELF file with one symbol. The same strings name its sections. */
static struct vdso {
    Elf64_Ehdr header;
    Elf64_Shdr sections[SECTIONS];
    Elf64_Sym symbols[2];
    char names[sizeof NAMES];
} vdso = {
    .header =
        {
            .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
            .e_type = ET_DYN,
            .e_machine = EM_X86_64,
            .e_version = EV_CURRENT,
            .e_shoff = offsetof(struct vdso, sections),
            .e_ehsize = sizeof(Elf64_Ehdr),
            .e_phentsize = sizeof(Elf64_Phdr),
            .e_shentsize = sizeof(Elf64_Shdr),
            .e_shnum = SECTIONS,
            .e_shstrndx = STRINGS_SECTION,
        },
    .sections[SYMBOLS_SECTION] =
        {
            .sh_name = SYMBOLS_NAME,
            .sh_type = SHT_DYNSYM,
            .sh_offset = offsetof(struct vdso, symbols),
            .sh_size = sizeof vdso.symbols,
            .sh_link = STRINGS_SECTION,
            .sh_entsize = sizeof(Elf64_Sym),
        },
    .sections[STRINGS_SECTION] =
        {
            .sh_name = STRINGS_NAME,
            .sh_type = SHT_STRTAB,
            .sh_offset = offsetof(struct vdso, names),
            .sh_size = sizeof NAMES,
        },
    .names = NAMES,
};

static void find_entry_name(const uint8_t *bytes, size_t size, uint64_t address, void *is_found)
{
    (void)address;
    if (memmem(bytes, size, ENTRY_NAME, sizeof ENTRY_NAME))
        *(bool *)is_found = true;
}

static bool is_runtime(const struct dl_phdr_info *image)
{
    bool is_found = false;
    image_segments(image, PF_R, find_entry_name, &is_found);
    return is_found;
}

/* The C library's other name for getauxval(). */
unsigned long __getauxval(unsigned long type);

EXPORT unsigned long getauxval(unsigned long type)
{
    struct dl_phdr_info caller;
    if (type != AT_SYSINFO_EHDR || !image_at(__builtin_return_address(0), &caller) ||
        !is_runtime(&caller))
        return __getauxval(type);

    host_program_start(&caller);
    if (knobs.vdso)
        vdso.symbols[1] = (Elf64_Sym){
            .st_name = ENTRY_SYMBOL_NAME,
            .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
            .st_value = (uint64_t)__vdso_sgx_enter_enclave - (uint64_t)&vdso,
        };
    return (unsigned long)&vdso;
}

bool vdso_take_exception(greg_t *regs, int vector)
{
    if (vector == VEC_NONE || regs[REG_RIP] != (greg_t)vdso_aep)
        return false;
    regs[REG_RDI] = vector;
    regs[REG_RSI] = regs[REG_ERR];
    regs[REG_RDX] = vector == VEC_PF ? regs[REG_CR2] & -PAGE : 0;
    regs[REG_RIP] = (greg_t)vdso_exception;
    return true;
}
