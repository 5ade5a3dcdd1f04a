/* Just enough of an ELF reader to find symbols and function bodies. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "softsgx.h"

static const Elf64_Ehdr *header(const struct elf *elf) { return (const Elf64_Ehdr *)elf->image; }

static const Elf64_Shdr *sections(const struct elf *elf)
{
    return (const Elf64_Shdr *)(elf->image + header(elf)->e_shoff);
}

static bool holds(const struct elf *elf, uint64_t offset, uint64_t size)
{
    return offset <= elf->size && size <= elf->size - offset;
}

static bool is_usable(const struct elf *elf)
{
    const Elf64_Ehdr *ehdr = header(elf);
    if (!holds(elf, 0, sizeof *ehdr) || memcmp(ehdr->e_ident, ELFMAG, SELFMAG) ||
        ehdr->e_machine != EM_X86_64 || ehdr->e_shstrndx >= ehdr->e_shnum ||
        !holds(elf, ehdr->e_shoff, ehdr->e_shnum * sizeof(Elf64_Shdr)))
        return false;
    for (int i = 0; i < ehdr->e_shnum; i++) {
        const Elf64_Shdr *section = &sections(elf)[i];
        if (section->sh_type != SHT_NOBITS && !holds(elf, section->sh_offset, section->sh_size))
            return false;
    }
    return true;
}

bool elf_open(struct elf *elf, const char *path)
{
    long fd = sys(open, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    long size = sys(lseek, fd, 0, SEEK_END);
    long image = sys(mmap, 0, size, PROT_READ, MAP_PRIVATE, fd, 0);
    sys(close, fd);
    if (image < 0)
        return false;

    *elf = (struct elf){(const uint8_t *)image, size};
    if (is_usable(elf))
        return true;
    elf_close(elf);
    return false;
}

void elf_close(struct elf *elf) { sys(munmap, elf->image, elf->size); }

static bool is_named(const struct elf *elf, const Elf64_Shdr *strings, size_t index,
                     const char *name)
{
    size_t size = strlen(name) + 1;
    return index + size <= strings->sh_size &&
           !memcmp(elf->image + strings->sh_offset + index, name, size);
}

const Elf64_Shdr *elf_section(const struct elf *elf, const char *name)
{
    const Elf64_Shdr *all = sections(elf), *names = &all[header(elf)->e_shstrndx];
    for (int i = 0; i < header(elf)->e_shnum; i++)
        if (all[i].sh_type != SHT_NOBITS && is_named(elf, names, all[i].sh_name, name))
            return &all[i];
    return NULL;
}

static Elf64_Sym find_symbol(const struct elf *elf, const char *name)
{
    const Elf64_Shdr *table = elf_section(elf, ".symtab"), *names = elf_section(elf, ".strtab");
    if (!table || !names)
        return (Elf64_Sym){0};
    const Elf64_Sym *symbols = (const Elf64_Sym *)(elf->image + table->sh_offset);
    for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++)
        if (is_named(elf, names, symbols[i].st_name, name))
            return symbols[i];
    return (Elf64_Sym){0};
}

/* Returns a symbol's link-time address, or 0. */
uint64_t elf_symbol(const struct elf *elf, const char *name)
{
    return find_symbol(elf, name).st_value;
}

uint64_t elf_symbol_size(const struct elf *elf, const char *name)
{
    return find_symbol(elf, name).st_size;
}

/* Returns the bytes at a link-time address in .text, or NULL. */
const uint8_t *elf_code(const struct elf *elf, uint64_t address, size_t size)
{
    const Elf64_Shdr *text = elf_section(elf, ".text");
    if (!text || size > text->sh_size || address - text->sh_addr > text->sh_size - size)
        return NULL;
    return elf->image + text->sh_offset + (address - text->sh_addr);
}

/* The link-time address of the file's first byte. */
uint64_t elf_first_address(const struct elf *elf)
{
    for (int i = 0; i < header(elf)->e_shnum; i++)
        if (sections(elf)[i].sh_flags & SHF_ALLOC)
            return sections(elf)[i].sh_addr - sections(elf)[i].sh_offset;
    return 0;
}

/* Visits each function in .text that has unwind information, which survives stripping. */
void elf_functions(const struct elf *elf, code_visitor *visit, void *data)
{
    const Elf64_Shdr *frames = elf_section(elf, ".eh_frame"), *text = elf_section(elf, ".text");
    if (!frames || !text)
        return;

    /* The start of an FDE in the encoding that x86-64 toolchains use (pcrel, sdata4). */
    struct {
        uint32_t length, cie;
        int32_t start;
        uint32_t size;
    } entry;
    for (size_t at = 0; at + sizeof entry <= frames->sh_size; at += 4 + (size_t)entry.length) {
        memcpy(&entry, elf->image + frames->sh_offset + at, sizeof entry);
        uint64_t address = frames->sh_addr + at + 8 + entry.start;
        uint64_t offset = address - text->sh_addr;
        if (entry.length && entry.cie && offset < text->sh_size &&
            entry.size <= text->sh_size - offset)
            visit(elf->image + text->sh_offset + offset, entry.size, address, data);
    }
}
