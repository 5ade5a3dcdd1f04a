/* Finds the PAL's table of OCALLs by its shape, since a packaged PAL may have no symbols.
 *
 * The table is a constant with pointers in it, so it is in the part of the file that the loader
 * makes read-only after it has relocated it (RELRO). It is a count, and then that many pointers to
 * the file's own code. No table of C++ methods begins with such a count. */
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include "occlum.h"

/* Occlum has about 150 OCALLs. A small count could be any other number in front of a pointer. */
#define FEWEST_OCALLS 64

struct range {
    uint64_t start, end;
};

struct search {
    uint64_t function;
    struct range code, relro;
};

static bool is_within(uint64_t address, struct range range)
{
    return address >= range.start && address < range.end;
}

static uint64_t page_of(uint64_t address) { return address - address % getpagesize(); }

static int match_file(struct dl_phdr_info *file, size_t size, void *data)
{
    (void)size;
    struct search *search = data;
    search->code = search->relro = (struct range){0, 0};
    for (size_t i = 0; i < file->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &file->dlpi_phdr[i];
        uint64_t start = file->dlpi_addr + segment->p_vaddr;
        struct range range = {start, start + segment->p_memsz};
        if (segment->p_type == PT_LOAD && is_within(search->function, range))
            search->code = range;
        /* The loader protects only whole pages. A last, partial one has data that is written. */
        if (segment->p_type == PT_GNU_RELRO)
            search->relro = (struct range){range.start, page_of(range.end)};
    }
    return search->code.end != 0;
}

static bool is_table(const uint64_t *words, const struct search *search)
{
    uint64_t count = words[0];
    if (count < FEWEST_OCALLS || count > MOST_CALLS ||
        !is_within((uint64_t)&words[count], search->relro))
        return false;
    for (size_t i = 1; i <= count; i++)
        if (!is_within(words[i], search->code))
            return false;
    return true;
}

struct table *table_in_file_of(const void *function)
{
    struct search search = {.function = (uint64_t)function};
    if (!dl_iterate_phdr(match_file, &search) || search.relro.start % sizeof(uint64_t))
        return NULL;
    struct table *found = NULL;
    for (uint64_t at = search.relro.start; at < search.relro.end; at += sizeof(uint64_t)) {
        if (!is_table((const uint64_t *)at, &search))
            continue;
        if (found)
            return NULL;
        found = (struct table *)at;
    }
    return found;
}

bool table_overwrite(struct table *table, bridge *const *entries)
{
    uint64_t first_page = page_of((uint64_t)table);
    size_t size = (uint64_t)&table->entries[table->count] - first_page;
    if (mprotect((void *)first_page, size, PROT_READ | PROT_WRITE))
        return false;
    memcpy(table->entries, entries, table->count * sizeof(*entries));
    mprotect((void *)first_page, size, PROT_READ);
    return true;
}
