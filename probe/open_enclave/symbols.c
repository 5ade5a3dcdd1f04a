/* Reads the symbol table of a loaded file, which is on the disk and not in memory. */
#include <fcntl.h>
#include <unistd.h>

#include "open_enclave.h"

/* Returns the part of the file at this offset, or NULL if it is not all there or not aligned. */
static const void *part_of(const struct symbol_table *table, uint64_t offset, uint64_t size_bytes,
                           size_t alignment)
{
    if (offset > table->mapping_bytes || size_bytes > table->mapping_bytes - offset ||
        offset % alignment)
        return NULL;
    return (const char *)table->mapping + offset;
}

/* A library may have been replaced since it was loaded. */
static bool is_loaded_file(const struct symbol_table *table, const Elf64_Ehdr *header,
                           const struct dl_phdr_info *file)
{
    size_t size_bytes = file->dlpi_phnum * sizeof(Elf64_Phdr);
    const void *segments = part_of(table, header->e_phoff, size_bytes, 1);
    return segments && !memcmp(segments, file->dlpi_phdr, size_bytes);
}

static bool find_sections(struct symbol_table *table, const struct dl_phdr_info *file)
{
    const Elf64_Ehdr *header = part_of(table, 0, sizeof(*header), 1);
    if (!header || !is_loaded_file(table, header, file))
        return false;
    const Elf64_Shdr *sections =
        part_of(table, header->e_shoff, header->e_shnum * sizeof(*sections), _Alignof(Elf64_Shdr));
    for (size_t i = 0; sections && i < header->e_shnum; i++) {
        const Elf64_Shdr *symbols = &sections[i];
        if (symbols->sh_type != SHT_SYMTAB || symbols->sh_link >= header->e_shnum)
            continue;
        const Elf64_Shdr *names = &sections[symbols->sh_link];
        table->symbols = part_of(table, symbols->sh_offset, symbols->sh_size, _Alignof(Elf64_Sym));
        table->count = symbols->sh_size / sizeof(Elf64_Sym);
        table->names = part_of(table, names->sh_offset, names->sh_size, 1);
        table->names_bytes = names->sh_size;
        return table->symbols && table->names && table->names_bytes &&
               !table->names[table->names_bytes - 1];
    }
    return false;
}

bool symbol_table_init(const struct dl_phdr_info *file, const char *path,
                       struct symbol_table *table_ret)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return false;
    off_t size_bytes = lseek(fd, 0, SEEK_END);
    void *mapping = mmap(NULL, size_bytes, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (mapping == MAP_FAILED)
        return false;
    *table_ret = (struct symbol_table){
        .bias = file->dlpi_addr, .mapping = mapping, .mapping_bytes = size_bytes};
    if (find_sections(table_ret, file))
        return true;
    symbol_table_deinit(table_ret);
    return false;
}

void symbol_table_deinit(struct symbol_table *table)
{
    munmap(table->mapping, table->mapping_bytes);
}

void *symbol_table_find(const struct symbol_table *table, const char *name)
{
    for (size_t i = 0; i < table->count; i++) {
        const Elf64_Sym *symbol = &table->symbols[i];
        if (symbol->st_shndx != SHN_UNDEF && symbol->st_name < table->names_bytes &&
            !strcmp(table->names + symbol->st_name, name))
            return (void *)(table->bias + symbol->st_value);
    }
    return NULL;
}
