/* Finds code in an *image*: an ELF file as it lies in memory, in a host program or its enclave. */
#include <string.h>

#include "softsgx.h"

/* The start of .eh_frame_hdr, in the encoding that x86-64 linkers use. */
#define INDEX_ENCODING "\x01\x1b\x03\x3b"
struct function_index {
    uint8_t encoding[4];
    int32_t frames;
    uint32_t count;
    struct {
        int32_t start, frame; /* Both are relative to the index. */
    } entries[];
};
#define FRAME_SIZE_OFFSET 12 /* where an FDE has the size of its function */

/* Both runtimes load the enclave's file at its base. */
bool image_of_enclave(const struct enclave *enclave, struct dl_phdr_info *image_ret)
{
    uint64_t base = enclave->secs.base;
    if (!memory_equals(base, ELFMAG, SELFMAG))
        return false;
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)base;
    *image_ret = (struct dl_phdr_info){
        .dlpi_addr = base,
        .dlpi_phdr = (const Elf64_Phdr *)(base + header->e_phoff),
        .dlpi_phnum = header->e_phnum,
    };
    return true;
}

void image_segments(const struct dl_phdr_info *image, unsigned wanted, code_visitor *visit,
                    void *data)
{
    for (size_t i = 0; i < image->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &image->dlpi_phdr[i];
        uint64_t address = image->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && (segment->p_flags & wanted) == wanted)
            visit((const uint8_t *)address, segment->p_filesz, address, data);
    }
}

struct image_search {
    uint64_t address;
    bool is_found;
    struct dl_phdr_info *image_ret;
};

static void match_segment(const uint8_t *code, size_t size, uint64_t address, void *data)
{
    (void)code;
    struct image_search *search = data;
    search->is_found |= search->address - address < size;
}

static int match_image(struct dl_phdr_info *image, size_t size, void *data)
{
    (void)size;
    struct image_search *search = data;
    image_segments(image, PF_X, match_segment, search);
    *search->image_ret = *image;
    return search->is_found;
}

/* Finds the host program's file that has code at the address. */
bool image_at(const void *address, struct dl_phdr_info *image_ret)
{
    struct image_search search = {.address = (uint64_t)address, .image_ret = image_ret};
    return dl_iterate_phdr(match_image, &search);
}

/* Visits each function that has unwind information, which survives stripping. */
void image_functions(const struct dl_phdr_info *image, code_visitor *visit, void *data)
{
    const struct function_index *index = NULL;
    for (size_t i = 0; i < image->dlpi_phnum; i++)
        if (image->dlpi_phdr[i].p_type == PT_GNU_EH_FRAME)
            index = (const void *)(image->dlpi_addr + image->dlpi_phdr[i].p_vaddr);
    if (!index || memcmp(index->encoding, INDEX_ENCODING, sizeof index->encoding))
        return;
    for (size_t i = 0; i < index->count; i++) {
        const uint8_t *code = (const uint8_t *)index + index->entries[i].start;
        const uint8_t *frame = (const uint8_t *)index + index->entries[i].frame;
        uint32_t size;
        memcpy(&size, frame + FRAME_SIZE_OFFSET, sizeof size);
        visit(code, size, (uint64_t)code, data);
    }
}
