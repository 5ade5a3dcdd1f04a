/* Finds files and functions among those that the process has loaded.
 *
 * dlsym and dladdr take the lock that dlopen holds while constructors run. A constructor may be
 * waiting for the very thread that calls us, so they could hang a program that is sound without the
 * probe. dl_iterate_phdr takes only the lock on the list of files, under which no user's code runs.
 */
#include <link.h>

#include "calls.h"

static bool contains(const struct dl_phdr_info *file, const void *address)
{
    for (size_t i = 0; i < file->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &file->dlpi_phdr[i];
        uint64_t offset = (uint64_t)address - file->dlpi_addr - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && offset < segment->p_memsz)
            return true;
    }
    return false;
}

struct file_search {
    const void *address;
    struct loaded_file *file_ret;
};

static int match_file(struct dl_phdr_info *file, size_t size, void *data)
{
    (void)size;
    struct file_search *search = data;
    if (!contains(file, search->address))
        return false;
    *search->file_ret = (struct loaded_file){file->dlpi_name, file->dlpi_addr};
    return true;
}

bool loaded_file_of(const void *address, struct loaded_file *file_ret)
{
    return dl_iterate_phdr(match_file, &(struct file_search){address, file_ret});
}

/* Returns where an entry of the dynamic section points, or NULL. The loader adds the bias to these
 * entries only if the section is writable. */
static const void *dynamic_table(const struct dl_phdr_info *file, Elf64_Sxword tag)
{
    for (size_t i = 0; i < file->dlpi_phnum; i++) {
        if (file->dlpi_phdr[i].p_type != PT_DYNAMIC)
            continue;
        const Elf64_Dyn *entry = (const Elf64_Dyn *)(file->dlpi_addr + file->dlpi_phdr[i].p_vaddr);
        while (entry->d_tag != DT_NULL && entry->d_tag != tag)
            entry++;
        if (entry->d_tag == DT_NULL)
            return NULL;
        const void *table = (const void *)entry->d_un.d_ptr;
        return contains(file, table) ? table : (const void *)(file->dlpi_addr + entry->d_un.d_ptr);
    }
    return NULL;
}

/* If a file defines a name, its symbol is in this range of indexes. */
struct candidates {
    uint32_t first, end;
};

static struct candidates gnu_hash_chain(const uint32_t *table, const char *name)
{
    uint32_t hash = 5381;
    for (; *name; name++)
        hash = hash * 33 + (unsigned char)*name;
    uint32_t bucket_count = table[0], first_hashed = table[1], bloom_words = table[2];
    const uint32_t *buckets = table + 4 + 2 * bloom_words, *chains = buckets + bucket_count;
    uint32_t first = bucket_count ? buckets[hash % bucket_count] : 0, last = first;
    if (!first || first < first_hashed)
        return (struct candidates){0, 0};
    while (!(chains[last - first_hashed] & 1)) /* The lowest bit marks the end of a chain. */
        last++;
    return (struct candidates){first, last + 1};
}

static void *function_in(const struct dl_phdr_info *file, const char *name)
{
    const Elf64_Sym *symbols = dynamic_table(file, DT_SYMTAB);
    const char *names = dynamic_table(file, DT_STRTAB);
    const uint32_t *gnu_hash = dynamic_table(file, DT_GNU_HASH);
    const uint32_t *old_hash = dynamic_table(file, DT_HASH);
    if (!symbols || !names || !(gnu_hash || old_hash))
        return NULL;
    /* The second word of the older table is the number of symbols. */
    struct candidates candidates =
        gnu_hash ? gnu_hash_chain(gnu_hash, name) : (struct candidates){0, old_hash[1]};
    for (uint32_t i = candidates.first; i < candidates.end; i++) {
        const Elf64_Sym *symbol = &symbols[i];
        if (symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
            !strcmp(names + symbol->st_name, name))
            return (void *)(file->dlpi_addr + symbol->st_value);
    }
    return NULL;
}

struct function_search {
    const char *name;
    bool is_past_us;
    void *function;
};

static int match_function(struct dl_phdr_info *file, size_t size, void *data)
{
    (void)size;
    struct function_search *search = data;
    if (search->is_past_us)
        search->function = function_in(file, search->name);
    else
        search->is_past_us = contains(file, match_function);
    return search->function != NULL;
}

void *loaded_next_function(const char *name)
{
    struct function_search search = {.name = name};
    dl_iterate_phdr(match_function, &search);
    return search.function;
}

struct variable_search {
    const void *address;
    struct loaded_words words;
};

static int match_variables(struct dl_phdr_info *file, size_t size, void *data)
{
    (void)size;
    struct variable_search *search = data;
    if (!contains(file, search->address))
        return false;
    for (size_t i = 0; i < file->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &file->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W))
            continue;
        /* They are the end of the last writable segment, which the file has no bytes for. */
        uint64_t start = file->dlpi_addr + segment->p_vaddr;
        search->words.first = (uint64_t *)roundup(start + segment->p_filesz, 8);
        search->words.end = (uint64_t *)((start + segment->p_memsz) & ~UINT64_C(7));
    }
    return true;
}

struct loaded_words loaded_zeroed_variables(const void *address)
{
    struct variable_search search = {.address = address};
    dl_iterate_phdr(match_variables, &search);
    return search.words;
}
