/*
 * CPUID, RDTSC and RDTSCP raise #UD in an enclave. To get that here, their first byte is replaced
 * with MARK. Gramine's handler reads the faulting instruction, so it is made to take MARK for the
 * original byte. Other handlers are shown a copy (shadows.c).
 * Nothing is edited during a trap, and the saved RIP is the instruction's own.
 */
#include <string.h>
#include <x86intrin.h>

#include "../collectors/native/tracer/instruction.h"
#include "softsgx.h"

static const struct instruction {
    uint8_t bytes[3], length;
    enum cause cause;
} instructions[] = {
    {{0x0f, 0xa2}, 2, TRAP_CPUID},
    {{0x0f, 0x31}, 2, TRAP_RDTSC},
    {{0x0f, 0x01, 0xf9}, 3, TRAP_RDTSC},
};
#define INSTRUCTIONS_END (instructions + sizeof instructions / sizeof *instructions)

struct search {
    uint64_t bias;
    bool in_host; /* where only CPUID is marked, and the code must be writable */
};

struct handler_edit {
    uint64_t function, bias;
    unsigned count;
};

/* Anything that does not decode to the last byte may have data in it. */
static bool decodes_cleanly(const uint8_t *code, size_t size)
{
    for (size_t length; size; code += length, size -= length)
        if (!(length = sgxprof_instruction_length(code, size)))
            return false;
    return true;
}

static bool is_wanted(const struct search *search, const struct instruction *instruction)
{
    if (instruction->cause == TRAP_CPUID)
        return search->in_host || knobs.trap_cpuid;
    return !search->in_host && knobs.trap_rdtsc;
}

static bool may_hold_any(const struct search *search, const uint8_t *code, size_t size)
{
    for (const struct instruction *i = instructions; i < INSTRUCTIONS_END; i++)
        if (is_wanted(search, i) && memmem(code, size, i->bytes, i->length))
            return true;
    return false;
}

static bool is_one_wanted(const struct search *search, const uint8_t *code, size_t length)
{
    for (const struct instruction *i = instructions; i < INSTRUCTIONS_END; i++)
        if (is_wanted(search, i) && length == i->length && !memcmp(code, i->bytes, length))
            return true;
    return false;
}

static void mark_function(const uint8_t *code, size_t size, uint64_t address, void *data)
{
    const struct search *search = data;
    if (!may_hold_any(search, code, size) || !decodes_cleanly(code, size))
        return;

    for (size_t at = 0, length; at < size; at += length) {
        length = sgxprof_instruction_length(code + at, size - at);
        if (!is_one_wanted(search, code + at, length))
            continue;
        uint64_t site = search->bias + address + at;
        if (search->in_host)
            *(uint8_t *)site = MARK;
        else
            memory_replace_byte(site, code[at], MARK);
    }
}

/* Sends the loader's own CPUIDs to emulate_cpuid(). */
void illegal_mark_loader(const struct elf *elf, uint64_t bias)
{
    elf_functions(elf, mark_function, &(struct search){.bias = bias, .in_host = true});
}

/* Does the same for the file of a host program that holds the runtime. */
void illegal_mark_runtime(const struct dl_phdr_info *image)
{
    image_functions(image, mark_function, &(struct search){.in_host = true});
}

/* Marks the instructions of a host program's enclave. */
void illegal_mark_image(const struct dl_phdr_info *image)
{
    image_functions(image, mark_function, &(struct search){0});
}

static bool trapping(void) { return knobs.trap_cpuid || knobs.trap_rdtsc; }

void illegal_mark_file(const struct elf *elf, uint64_t bias)
{
    elf_functions(elf, mark_function, &(struct search){.bias = bias});
}

/* Marks the instructions of an ELF file that has been loaded into the enclave. */
void illegal_mark_enclave(const char *path, uint64_t bias)
{
    uint64_t start = __rdtsc();
    struct elf elf;
    if (!trapping() || !enclave_at(bias) || !elf_open(&elf, path))
        return;
    illegal_mark_file(&elf, bias);
    elf_close(&elf);
    ledger_charge(OVERHEAD, 1, start);
}

/*
 * Turns "cmpb $0x0f, x" into "testb $0xf0, x", which is as long and reports equality for every byte
 * up to 0x0f. Returns false for any other instruction.
 */
static bool widen_comparison(const uint8_t *code, size_t length, uint64_t site)
{
    if (length < 2 || code[length - 1] != 0x0f)
        return false;
    size_t opcode = (code[0] & 0xf0) == 0x40; /* after a REX prefix */
    if (code[opcode] == 0x3c) {
        memory_replace_byte(site + opcode, 0x3c, 0xa8);
    } else if (code[opcode] == 0x80 && (code[opcode + 1] & 0x38) == 0x38) {
        memory_replace_byte(site + opcode, 0x80, 0xf6);
        memory_replace_byte(site + opcode + 1, code[opcode + 1], code[opcode + 1] & ~0x38);
    } else {
        return false;
    }
    memory_replace_byte(site + length - 1, 0x0f, 0xf0);
    return true;
}

static void edit_handler(const uint8_t *code, size_t size, uint64_t address, void *data)
{
    struct handler_edit *edit = data;
    if (address != edit->function || !decodes_cleanly(code, size))
        return;
    for (size_t at = 0, length; at < size; at += length) {
        length = sgxprof_instruction_length(code + at, size - at);
        edit->count += widen_comparison(code + at, length, edit->bias + address + at);
    }
}

/* Prepares Gramine's PAL, which holds the #UD handler, before the enclave is first entered. */
void illegal_mark_pal(const char *path, uint64_t entry, bool is_child)
{
    uint64_t start = __rdtsc();
    struct elf elf;
    if (!trapping())
        return;
    if (!elf_open(&elf, path))
        fatal("cannot read Gramine's PAL");

    struct handler_edit edit = {
        .function = elf_symbol(&elf, "handle_ud") ?: elf_symbol(&elf, "_PalExceptionHandler"),
        .bias = entry - ((const Elf64_Ehdr *)elf.image)->e_entry,
    };
    elf_functions(&elf, edit_handler, &edit);
    if (!edit.count)
        fatal("unsupported version of Gramine: set SOFTSGX_TRAP_CPUID and SOFTSGX_TRAP_RDTSC to 0");
    illegal_mark_file(&elf, edit.bias);
    files_watch(&elf, edit.bias, is_child);
    elf_close(&elf);
    ledger_charge(OVERHEAD, 1, start);
}

static const struct instruction *marked_at(const uint8_t *code)
{
    if (code[0] == MARK)
        for (const struct instruction *i = instructions; i < INSTRUCTIONS_END; i++)
            if (!memcmp(code + 1, i->bytes + 1, i->length - 1))
                return i;
    return NULL;
}

/* Tells which instruction raised a #UD. */
enum cause illegal_cause(const uint8_t *code)
{
    const struct instruction *marked = marked_at(code);
    return marked ? marked->cause : TRAP_OTHER;
}

size_t illegal_original(const uint8_t *code, const uint8_t **bytes_ret)
{
    const struct instruction *marked = marked_at(code);
    if (!marked)
        return 0;
    *bytes_ret = marked->bytes;
    return marked->length;
}
