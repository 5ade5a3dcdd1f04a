/* Turns the EEXITs in an enclave's code into jumps to eexit(), so that they raise no signal. */
#include <string.h>

#include "../collectors/native/tracer/instruction.h"
#include "softsgx.h"

#define LOAD_LEAF "\x48\xc7\xc0\x04\0\0\0" /* mov $EEXIT, %rax */
#define LOAD_LEAF_BYTES 7
#define NOP 0x90
/* Gramine puts its information for debuggers right above an enclave of 1024G, EDMM's default. */
#define GAP_ABOVE_ENCLAVE (1 << 20)
/* The SDK clears ten registers between loading the leaf and its ENCLU. */
#define MOST_BYTES_BETWEEN 48

/* Holds the address of eexit(), where the edited instructions can reach it. */
static const void **eexit_pointer;

static void place_pointer(uint64_t address, int placement)
{
    long page = sys(mmap, address, PAGE, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | placement, -1, 0);
    if (page < 0)
        fatal("the page that the enclave's exits need is taken");
    *(const void **)page = eexit;
    __atomic_store_n(&eexit_pointer, (const void **)page, __ATOMIC_RELEASE);
}

void exits_prepare_gramine(const struct enclave *enclave)
{
    uint64_t end = enclave->secs.base + enclave->secs.size;
    place_pointer(end + GAP_ABOVE_ENCLAVE, MAP_FIXED_NOREPLACE);
}

/* Gramine's ENCLU follows the load of its leaf, which leaves room for a RIP-relative jump. */
void exits_redirect_gramine(uint8_t *code, size_t size)
{
    uint8_t *end = code + size;
    while ((code = memmem(code, end - code, LOAD_LEAF ENCLU, LOAD_LEAF_BYTES + ENCLU_BYTES))) {
        int64_t distance = (uint8_t *)eexit_pointer - (code + 6);
        if (distance > INT32_MAX)
            fatal("the enclave's entry code is too far from its end");
        memcpy(code, "\xff\x25", 2);
        memcpy(code + 2, &distance, 4);
        code[6] = NOP;
    }
}

/* Returns the ENCLU among the first instructions at `code`, or NULL. */
static const uint8_t *next_enclu(const uint8_t *code, size_t size)
{
    for (size_t at = 0, length = 1; length && at + ENCLU_BYTES <= size; at += length) {
        if (!memcmp(code + at, ENCLU, ENCLU_BYTES))
            return code + at;
        length = sgxprof_instruction_length(code + at, size - at);
    }
    return NULL;
}

static void replace(const uint8_t *code, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        memory_replace_byte((uint64_t)(code + i), code[i], ((const uint8_t *)bytes)[i]);
}

/* RAX gets the pointer's address in place of the leaf, and ENCLU becomes "jmp *(%rax)". */
static void redirect_segment(const uint8_t *code, size_t size, uint64_t address, void *data)
{
    (void)address, (void)data;
    const uint8_t *end = code + size;
    uint32_t pointer = (uintptr_t)eexit_pointer;
    while ((code = memmem(code, end - code, LOAD_LEAF, LOAD_LEAF_BYTES))) {
        code += LOAD_LEAF_BYTES;
        const uint8_t *enclu = next_enclu(code, MIN(end - code, MOST_BYTES_BETWEEN));
        if (!enclu)
            continue;
        replace(code - sizeof pointer, &pointer, sizeof pointer);
        replace(enclu, (uint8_t[]){0xff, 0x20, NOP}, ENCLU_BYTES);
    }
}

/* A host program's enclaves lie anywhere, so their pointer has an address of 32 bits. */
void exits_redirect_image(const struct dl_phdr_info *image)
{
    if (!__atomic_load_n(&eexit_pointer, __ATOMIC_ACQUIRE))
        place_pointer(0, MAP_32BIT);
    image_segments(image, PF_X, redirect_segment, NULL);
}
