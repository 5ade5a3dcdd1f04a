/* Opens an ELF file, and looks up its segments and symbols.
 * module.h has the contracts. */
#include "module.h"

#include <dwarf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAGE_BYTES UINT64_C(4096)

struct sgxprof_module *sgxprof_module_create(const char *path, uint32_t id)
{
    struct sgxprof_module *module = calloc(1, sizeof(*module));
    if (!module || !(module->path = strdup(path))) {
        free(module);
        return NULL;
    }
    module->id = id;
    return module;
}

void sgxprof_module_destroy(struct sgxprof_module *module)
{
    if (!module)
        return;
    dwfl_end(module->dwfl);
    free(module->symbols);
    free(module->debug_folders);
    free(module->path);
    free(module);
}

/* For a file in a container, returns libdw's default search path with the container's own folder of
 * debug files added. Otherwise it returns NULL. */
static char *debug_folders_of(const char *path)
{
    char *folders;
    int root_length = 0;
    sscanf(path, "/proc/%*u/root%n", &root_length);
    if (!root_length ||
        asprintf(&folders, ":.debug:%.*s/usr/lib/debug:/usr/lib/debug", root_length, path) < 0)
        return NULL;
    return folders;
}

bool sgxprof_module_open_fd(struct sgxprof_module *module, int fd)
{
    /* The standard search follows build IDs and debug links to separate debug files. */
    module->debug_folders = debug_folders_of(module->path);
    module->callbacks = (Dwfl_Callbacks){.find_debuginfo = dwfl_standard_find_debuginfo,
                                         .debuginfo_path = &module->debug_folders};

    module->state = SGXPROF_MODULE_MISSING;
    module->dwfl = dwfl_begin(&module->callbacks);
    if (module->dwfl)
        module->handle = dwfl_report_elf(module->dwfl, module->path, module->path, fd, 0, true);
    if (!module->handle) {
        close(fd);
        return false;
    }
    dwfl_report_end(module->dwfl, NULL, NULL);
    module->elf = dwfl_module_getelf(module->handle, &module->bias);
    const Elf64_Ehdr *header = module->elf ? elf64_getehdr(module->elf) : NULL;
    if (!header || header->e_machine != EM_X86_64 ||
        elf_getphdrnum(module->elf, &module->segment_count) ||
        !(module->segments = elf64_getphdr(module->elf)))
        return false;
    module->state = SGXPROF_MODULE_OPEN;
    return true;
}

bool sgxprof_module_open(struct sgxprof_module *module, int64_t profiled_ns)
{
    if (module->state != SGXPROF_MODULE_UNOPENED)
        return module->state == SGXPROF_MODULE_OPEN;

    /* The path comes from a file of unknown origin, so a device or a FIFO is not even opened. */
    struct stat status;
    module->state = SGXPROF_MODULE_MISSING;
    if (stat(module->path, &status) || !S_ISREG(status.st_mode))
        return false;
    /* ctime, since a package manager or `mv` can put an older mtime in place. */
    if (profiled_ns &&
        status.st_ctim.tv_sec * INT64_C(1000000000) + status.st_ctim.tv_nsec > profiled_ns) {
        module->state = SGXPROF_MODULE_CHANGED;
        return false;
    }
    module->device = status.st_dev;
    module->inode = status.st_ino;
    int fd = open(module->path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && sgxprof_module_open_fd(module, fd);
}

bool sgxprof_module_code_span(const struct sgxprof_module *module, size_t segment,
                              struct sgxprof_span *span_ret)
{
    const Elf64_Phdr *header = &module->segments[segment];
    if (header->p_type != PT_LOAD || !(header->p_flags & PF_X))
        return false;
    uint64_t start = header->p_vaddr & -PAGE_BYTES;
    uint64_t end = (header->p_vaddr + header->p_filesz + PAGE_BYTES - 1) & -PAGE_BYTES;
    *span_ret = (struct sgxprof_span){start, end - start, header->p_offset & -PAGE_BYTES};
    return true;
}

const uint8_t *sgxprof_module_bytes(const struct sgxprof_module *module, uint64_t address,
                                    size_t size)
{
    size_t file_size;
    const char *file = elf_rawfile(module->elf, &file_size);
    for (size_t i = 0; file && i < module->segment_count; i++) {
        const Elf64_Phdr *segment = &module->segments[i];
        uint64_t into = address - segment->p_vaddr, offset = segment->p_offset + into;
        if (segment->p_type == PT_LOAD && into < segment->p_filesz &&
            size <= segment->p_filesz - into && offset < file_size && size <= file_size - offset)
            return (const uint8_t *)file + offset;
    }
    return NULL;
}

/* Of aliases, the one that a programmer would have typed: `write`, not `__libc_write`. */
static int symbol_rank(const char *name, const GElf_Sym *symbol)
{
    return (int)strspn(name, "_") * 4 + (GELF_ST_BIND(symbol->st_info) == STB_LOCAL) * 2 +
           (strchr(name, '@') != NULL);
}

static int compare_symbols(const void *left, const void *right)
{
    const struct sgxprof_symbol *a = left, *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    if (a->sized != b->sized)
        return b->sized - a->sized;
    if (a->rank != b->rank)
        return a->rank - b->rank;
    return strcmp(a->name, b->name);
}

/* Assembly often leaves a symbol without type or size. It then lasts until the next one. */
static bool read_symbol(struct sgxprof_module *module, int index, struct sgxprof_symbol *symbol_ret)
{
    GElf_Sym symbol;
    GElf_Addr address;
    GElf_Word section;
    GElf_Shdr header;
    Elf *elf;
    const char *name =
        dwfl_module_getsym_info(module->handle, index, &symbol, &address, &section, &elf, NULL);
    if (!name || !*name || section == SHN_UNDEF ||
        !gelf_getshdr(elf_getscn(elf, section), &header) || !(header.sh_flags & SHF_EXECINSTR) ||
        GELF_ST_TYPE(symbol.st_info) == STT_SECTION)
        return false;
    module->has_symbol_table |= GELF_ST_BIND(symbol.st_info) == STB_LOCAL;
    uint64_t size =
        symbol.st_size ? symbol.st_size : header.sh_addr + header.sh_size - symbol.st_value;
    *symbol_ret = (struct sgxprof_symbol){address - module->bias, size, name,
                                          symbol_rank(name, &symbol), symbol.st_size != 0};
    return true;
}

/* libdwfl's own lookup scans the whole table for each address. */
static void load_symbols(struct sgxprof_module *module)
{
    module->symbols_loaded = true;
    int total = dwfl_module_getsymtab(module->handle);
    struct sgxprof_symbol *symbols = total > 0 ? calloc(total, sizeof(*symbols)) : NULL;
    if (!symbols)
        return;
    size_t count = 0, kept = 0;
    for (int i = 0; i < total; i++)
        count += read_symbol(module, i, &symbols[count]);
    qsort(symbols, count, sizeof(*symbols), compare_symbols);
    for (size_t i = 0; i < count; i++) {
        const struct sgxprof_symbol *last = kept ? &symbols[kept - 1] : NULL;
        bool is_alias = last && last->start == symbols[i].start;
        bool is_label = last && last->sized && symbols[i].start - last->start < last->size;
        /* In a stripped file, the next symbol may be many functions away. */
        if (!is_alias && (symbols[i].sized || (module->has_symbol_table && !is_label)))
            symbols[kept++] = symbols[i];
    }
    module->symbols = symbols;
    module->symbol_count = kept;
}

const struct sgxprof_symbol *sgxprof_module_function(struct sgxprof_module *module,
                                                     uint64_t address)
{
    if (!module->symbols_loaded)
        load_symbols(module);
    size_t low = 0, high = module->symbol_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (module->symbols[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    if (!low)
        return NULL;
    const struct sgxprof_symbol *symbol = &module->symbols[low - 1];
    return address - symbol->start < symbol->size ? symbol : NULL;
}

bool sgxprof_module_function_start(const struct sgxprof_module *module, uint64_t address,
                                   uint64_t *start_ret)
{
    /* .eh_frame_hdr in the one encoding that linkers write. */
    struct {
        uint8_t version, pointer_encoding, count_encoding, table_encoding;
        uint32_t frames, count;
    } header;
    struct {
        int32_t start, frame;
    } entry;

    for (size_t i = 0; i < module->segment_count; i++) {
        const Elf64_Phdr *segment = &module->segments[i];
        if (segment->p_type != PT_GNU_EH_FRAME || segment->p_filesz < sizeof(header))
            continue;
        const uint8_t *bytes = sgxprof_module_bytes(module, segment->p_vaddr, segment->p_filesz);
        if (!bytes)
            return false;
        memcpy(&header, bytes, sizeof(header));
        if (header.version != 1 || header.count_encoding != DW_EH_PE_udata4 ||
            header.table_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4) ||
            header.count > (segment->p_filesz - sizeof(header)) / sizeof(entry))
            return false;
        size_t low = 0, high = header.count;
        while (low < high) {
            size_t middle = (low + high) / 2;
            memcpy(&entry, bytes + sizeof(header) + middle * sizeof(entry), sizeof(entry));
            if (segment->p_vaddr + entry.start <= address) {
                *start_ret = segment->p_vaddr + entry.start;
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        return low > 0;
    }
    return false;
}

bool sgxprof_module_find_symbol(struct sgxprof_module *module, const char *name,
                                uint64_t *address_ret)
{
    int total = dwfl_module_getsymtab(module->handle);
    for (int i = 0; i < total; i++) {
        GElf_Sym symbol;
        GElf_Word section;
        const char *found =
            dwfl_module_getsym_info(module->handle, i, &symbol, address_ret, &section, NULL, NULL);
        if (found && section != SHN_UNDEF && !strcmp(found, name)) {
            *address_ret -= module->bias;
            return true;
        }
    }
    return false;
}

size_t sgxprof_module_build_id(struct sgxprof_module *module, const uint8_t **bytes_ret)
{
    GElf_Addr address;
    int size = dwfl_module_build_id(module->handle, bytes_ret, &address);
    return size > 0 ? size : 0;
}
