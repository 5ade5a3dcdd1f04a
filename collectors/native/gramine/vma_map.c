/* Finds an enclave's files in the LibOS's tree of mappings (VMAs), one address at a time. The
 * whole tree would take hundreds of words, and other threads change it while it is read.
 *
 * The structures differ between builds. Where no debug info has described them, their members are
 * searched for, and an offset is believed only if it leads to something that is known already. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "files.h"
#include "enclave_reader.h"

#define MAX_TREE_DEPTH 64
#define MAX_VMA_WORDS 12
#define MAX_LIBOS_BYTES (64 << 20)
#define MAX_HANDLE_WORDS 32
#define MAX_PROCESS_WORDS 8
#define COMPARED_CODE_BYTES 16
#define MAX_FILES 1024
#define MAX_ANONYMOUS 32
#define URI_PREFIX "file:"

struct vma {
    uint64_t address, begin, end, file, offset, left, right;
};

struct vma_map {
    struct sgxprof_module_list base;
    struct sgxprof_module *pal, *libos;
    uint64_t pal_base, libos_base;
    uint64_t tree, vdso, process; /* the addresses of those variables */
    uint64_t exec_member;         /* where the process keeps its executable's handle */
    uint64_t exec, exec_generation; /* that handle, and when its name was read */
    struct sgxprof_gramine_layout layout; /* the reader's, with what has been found since */
    struct mapped_file {
        struct vma vma;
        struct sgxprof_module *module;
        uint64_t digest, generation;
    } files[MAX_FILES];
    size_t file_count;
    /* Mappings without a file, as JIT compilers have them. */
    struct anonymous_mapping {
        uint64_t begin, end, generation;
    } anonymous[MAX_ANONYMOUS];
    size_t next_anonymous;
};

static const struct sgxprof_gramine_reader *reader_of(const struct sgxprof_enclave *enclave)
{
    return (const struct sgxprof_gramine_reader *)enclave->reader;
}

static struct sgxprof_gramine_layout *layout_of(const struct sgxprof_enclave *enclave)
{
    return &((struct vma_map *)enclave->modules)->layout;
}

static bool read_vma(const struct sgxprof_enclave *enclave, uint64_t address, struct vma *vma_ret)
{
    const struct sgxprof_gramine_layout *layout = layout_of(enclave);
    uint64_t words[MAX_VMA_WORDS], node = layout->vma_node / 8;
    if (node + 2 > MAX_VMA_WORDS || layout->vma_file / 8 > node || layout->vma_offset / 8 > node ||
        !sgxprof_remote_read(&enclave->remote, address, (node + 2) * 8, words))
        return false;
    *vma_ret = (struct vma){address,
                            words[0],
                            words[1],
                            words[layout->vma_file / 8],
                            words[layout->vma_offset / 8],
                            words[node],
                            words[node + 1]};
    return words[0] < words[1] && !((words[0] | words[1]) % SGXPROF_PAGE_BYTES);
}

static bool find_vma(const struct sgxprof_enclave *enclave, uint64_t address, struct vma *vma_ret)
{
    const struct vma_map *map = (const struct vma_map *)enclave->modules;
    uint64_t node;
    if (!map->tree || !sgxprof_enclave_word(enclave, map->tree, &node))
        return false;
    for (size_t depth = 0; node && depth < MAX_TREE_DEPTH; depth++) {
        if (!read_vma(enclave, node - layout_of(enclave)->vma_node, vma_ret))
            return false;
        if (address >= vma_ret->begin && address < vma_ret->end)
            return true;
        node = address < vma_ret->begin ? vma_ret->left : vma_ret->right;
    }
    return false;
}

/* Returns the host's path, within `uri_ret`, or NULL. */
static const char *read_path(const struct sgxprof_enclave *enclave, uint64_t handle,
                             char uri_ret[PATH_MAX])
{
    uint64_t uri;
    bool found =
        handle &&
        sgxprof_enclave_word(enclave, handle + layout_of(enclave)->handle_uri, &uri) &&
        sgxprof_enclave_string(enclave, uri, PATH_MAX, uri_ret) &&
        !strncmp(uri_ret, URI_PREFIX, strlen(URI_PREFIX));
    return found ? uri_ret + strlen(URI_PREFIX) : NULL;
}

static uint64_t digest_of(const struct vma *vma, const char *path)
{
    uint64_t digest = vma->begin - vma->offset;
    for (; path && *path; path++)
        digest = digest * 31 + *path;
    return digest;
}

/* Only code is of interest, and two segments can share a page of the file. */
static bool find_base(const struct sgxprof_module *module, const struct vma *vma, uint64_t address,
                      uint64_t *base_ret)
{
    struct sgxprof_span span;
    uint64_t offset = address - vma->begin + vma->offset;
    for (size_t i = 0; i < module->segment_count; i++) {
        if (sgxprof_module_code_span(module, i, &span) && offset - span.offset < span.size) {
            *base_ret = address - (span.address + offset - span.offset);
            return true;
        }
    }
    return false;
}

/* A VMA begins with its two addresses, and has its file and offset just before its node. The node
 * is at the first offset with which the tree leads to the mapping that holds the LibOS itself. The
 * PAL has made that one, so it has no file. Its size matters, since the flags of a guard page can
 * pass for the end of a huge mapping. */
static bool search_vma_layout(const struct sgxprof_enclave *enclave)
{
    const struct vma_map *map = (const struct vma_map *)enclave->modules;
    struct sgxprof_gramine_layout *layout = layout_of(enclave);
    struct vma vma;
    for (uint64_t word = 4; word + 2 <= MAX_VMA_WORDS; word++) {
        layout->vma_node = 8 * word;
        layout->vma_offset = 8 * (word - 1);
        layout->vma_file = 8 * (word - 2);
        if (find_vma(enclave, map->libos_base, &vma) && !vma.file &&
            vma.end - vma.begin <= MAX_LIBOS_BYTES)
            return true;
    }
    layout->vma_node = 0;
    return false;
}

/* Returns whether the code at `address` is what the file has there, if the VMA maps that file. */
static bool has_code_of(const struct sgxprof_enclave *enclave, struct sgxprof_module *module,
                        const struct vma *vma, uint64_t address)
{
    uint8_t code[COMPARED_CODE_BYTES];
    uint64_t base, start = address & -COMPARED_CODE_BYTES;
    if (!find_base(module, vma, address, &base))
        return false;
    const uint8_t *expected = sgxprof_module_bytes(module, start - base, sizeof(code));
    return expected && sgxprof_remote_read(&enclave->remote, start, sizeof(code), code) &&
           !memcmp(code, expected, sizeof(code));
}

/* A handle's URI is the pointer in it that names the file whose code is at `address`. The offset
 * stays 0 if there is none, which may be this file's fault. */
static int search_handle_layout(struct sgxprof_enclave *enclave, struct sgxprof_profile *profile,
                                const struct vma *vma, uint64_t address)
{
    struct sgxprof_gramine_layout *layout = layout_of(enclave);
    char uri[PATH_MAX];
    int error = 0;
    for (uint64_t word = 1; word < MAX_HANDLE_WORDS && !error; word++) {
        struct sgxprof_module *module = NULL;
        layout->handle_uri = 8 * word;
        const char *path = read_path(enclave, vma->file, uri);
        error = path ? sgxprof_gramine_open(enclave, profile, path, 0, &module) : 0;
        if (module && has_code_of(enclave, module, vma, address))
            return 0;
    }
    layout->handle_uri = 0;
    return error;
}

static int discover(struct sgxprof_space *space, struct sgxprof_profile *profile, uint64_t address)
{
    struct sgxprof_enclave *enclave =
        (struct sgxprof_enclave *)((char *)space - offsetof(struct sgxprof_enclave, space));
    struct vma_map *map = (struct vma_map *)enclave->modules;
    for (const struct anonymous_mapping *range = map->anonymous;
         range < map->anonymous + MAX_ANONYMOUS; range++)
        if (address >= range->begin && address < range->end &&
            range->generation == enclave->generation)
            return 0;

    struct vma vma;
    char uri[PATH_MAX];
    uint64_t base = 0;
    struct sgxprof_module *module = NULL;
    /* The offsets are final only once they have led to a file's code. */
    if (!map->layout.handle_uri && !search_vma_layout(enclave))
        return 0;
    if (!find_vma(enclave, address, &vma) || map->file_count == MAX_FILES)
        return 0;
    if (vma.file && !map->layout.handle_uri) {
        int error = search_handle_layout(enclave, profile, &vma, address);
        if (error || !map->layout.handle_uri)
            return error;
    }
    const char *path = read_path(enclave, vma.file, uri);
    bool is_vdso = !vma.file && map->vdso && sgxprof_enclave_word(enclave, map->vdso, &base) &&
                   base == vma.begin;
    if ((path || is_vdso) &&
        sgxprof_gramine_open(enclave, profile, path ?: SGXPROF_VDSO_NAME, base, &module))
        return -ENOMEM;
    if (!module || (path && !find_base(module, &vma, address, &base))) {
        map->anonymous[map->next_anonymous++ % MAX_ANONYMOUS] =
            (struct anonymous_mapping){vma.begin, vma.end, enclave->generation};
        return 0;
    }
    map->files[map->file_count++] =
        (struct mapped_file){vma, module, digest_of(&vma, path), enclave->generation};
    return sgxprof_enclave_map(enclave, module, base);
}

static bool is_still_there(const struct sgxprof_enclave *enclave, struct mapped_file *file)
{
    struct vma vma;
    char uri[PATH_MAX];
    if (file->generation == enclave->generation)
        return true;
    file->generation = enclave->generation;
    return read_vma(enclave, file->vma.address, &vma) && vma.end == file->vma.end &&
           digest_of(&vma, read_path(enclave, vma.file, uri)) == file->digest &&
           /* A node that was freed keeps its values, but has left the tree. */
           find_vma(enclave, vma.begin, &vma) && vma.address == file->vma.address;
}

static bool confirm(struct sgxprof_enclave *enclave, const struct sgxprof_profile *profile,
                    const struct sgxprof_stack *stack)
{
    struct vma_map *map = (struct vma_map *)enclave->modules;
    const struct sgxprof_module *last = NULL;
    for (size_t depth = 0; depth < stack->depth; depth++) {
        const struct sgxprof_module *module =
            sgxprof_profile_location(profile, stack->locations[depth])->module;
        for (size_t i = 0; module != last && i < map->file_count; i++) {
            if (map->files[i].module == module && !is_still_there(enclave, &map->files[i])) {
                map->file_count = 0;
                sgxprof_space_deinit(&enclave->space);
                return false;
            }
        }
        last = module;
    }
    return true;
}

/* Returns whether the enclave really holds this file at `base`, judging by its ELF header. */
static bool has_header(const struct sgxprof_enclave *enclave, struct sgxprof_module *module,
                       uint64_t base)
{
    Elf64_Ehdr header;
    const uint8_t *expected = sgxprof_module_bytes(module, 0, sizeof(header));
    return expected && sgxprof_remote_read(&enclave->remote, base, sizeof(header), &header) &&
           !memcmp(&header, expected, sizeof(header));
}

static int find_pal(struct sgxprof_enclave *enclave, struct sgxprof_profile *profile)
{
    struct vma_map *map = (struct vma_map *)enclave->modules;
    struct sgxprof_module *pal;
    if (sgxprof_gramine_open(enclave, profile, reader_of(enclave)->pal, 0, &pal))
        return -ENOMEM;
    if (!pal)
        return -EIO;
    uint64_t entry = ((const struct sgxprof_gramine_registers *)enclave->registers)->entry;
    map->pal_base = entry - elf64_getehdr(pal->elf)->e_entry;
    if (!has_header(enclave, pal, map->pal_base))
        return -EIO;
    map->pal = pal;
    return sgxprof_enclave_map(enclave, pal, map->pal_base);
}

/* A thread's TCB names the LibOS's entry for system calls, once the LibOS has started. */
static int find_libos(struct sgxprof_enclave *enclave, struct sgxprof_profile *profile)
{
    struct vma_map *map = (struct vma_map *)enclave->modules;
    const struct sgxprof_gramine_reader *reader = reader_of(enclave);
    uint64_t tcb = ((const struct sgxprof_gramine_registers *)enclave->registers)->tcb, entry,
             address;
    struct sgxprof_module *libos;
    if (!sgxprof_enclave_word(enclave, tcb + reader->layout.tcb_syscall_entry, &entry) || !entry)
        return 0;
    if (sgxprof_gramine_open(enclave, profile, reader->libos, 0, &libos))
        return -ENOMEM;
    if (!libos || !sgxprof_module_find_symbol(libos, "libos_syscall_entry", &address) ||
        !has_header(enclave, libos, entry - address))
        return -EIO;
    map->libos = libos;
    map->layout = reader->layout;
    map->libos_base = entry - address;
    if (sgxprof_module_find_symbol(libos, "vma_tree", &address))
        map->tree = map->libos_base + address;
    if (sgxprof_module_find_symbol(libos, "g_vdso_addr", &address))
        map->vdso = map->libos_base + address;
    if (sgxprof_module_find_symbol(libos, "g_process", &address))
        map->process = map->libos_base + address;
    if (reader->layout.counts_memory)
        sgxprof_gramine_find_totals(enclave, libos, map->libos_base);
    return sgxprof_enclave_map(enclave, libos, map->libos_base);
}

/* Returns whether `member` points to the handle of a file, whose name is then the command. */
static bool read_command_at(struct sgxprof_enclave *enclave, uint64_t member)
{
    struct vma_map *map = (struct vma_map *)enclave->modules;
    char uri[PATH_MAX];
    uint64_t handle;
    if (!sgxprof_enclave_word(enclave, member, &handle) || !handle)
        return false;
    /* After two execs, the new handle may lie where the first one did. */
    if (handle == map->exec && map->exec_generation == enclave->generation)
        return true;
    const char *path = read_path(enclave, handle, uri);
    if (!path)
        return false;
    const char *slash = strrchr(path, '/');
    snprintf(enclave->command, sizeof(enclave->command), "%.*s", NAME_MAX, slash ? slash + 1 : path);
    map->exec = handle;
    map->exec_generation = enclave->generation;
    return true;
}

/* The executable's handle, which exec replaces, is the first in the LibOS's record of the process.
 * The command line is never read, since it may hold a secret. */
static void read_command(struct sgxprof_enclave *enclave)
{
    struct vma_map *map = (struct vma_map *)enclave->modules;
    if (!map->process || !map->layout.handle_uri)
        return;
    if (map->exec_member)
        read_command_at(enclave, map->exec_member);
    for (uint64_t word = 0; word < MAX_PROCESS_WORDS && !map->exec_member; word++)
        if (read_command_at(enclave, map->process + 8 * word))
            map->exec_member = map->process + 8 * word;
}

static int refresh(struct sgxprof_enclave *enclave, struct sgxprof_profile *profile)
{
    const struct vma_map *map = (const struct vma_map *)enclave->modules;
    enclave->space.discover = discover;
    read_command(enclave);
    if (map->libos && !enclave->space.mapping_count)
        return sgxprof_enclave_map(enclave, map->pal, map->pal_base)
                   ?: sgxprof_enclave_map(enclave, map->libos, map->libos_base);
    int error = map->pal ? 0 : find_pal(enclave, profile);
    return error || map->libos ? error : find_libos(enclave, profile);
}

struct sgxprof_module_list *sgxprof_vma_map_create(void)
{
    struct vma_map *map = calloc(1, sizeof(*map));
    if (map)
        map->base = (struct sgxprof_module_list){refresh, confirm};
    return map ? &map->base : NULL;
}
