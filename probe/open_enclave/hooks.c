/* Leads the calls of a function to a stand-in, by a jump over the function's first instructions.
 *
 * That jump has five bytes and reaches 2 GiB, so it goes to a stub in a page nearby. The stub has a
 * far jump to the stand-in. It also has the instructions that were replaced, and a jump back behind
 * them, through which the stand-in calls the original. */
#include "open_enclave.h"

#define PAGE_BYTES 4096
#define NEAR_JUMP_BYTES 5
#define FAR_JUMP_BYTES 14
#define STUB_BYTES 64
/* A page for the stubs is sought in steps of this size, and no further than this from the code. */
#define SEARCH_STEP_BYTES (1 << 20)
#define SEARCH_BYTES (1 << 30)

static const uint8_t endbr64[] = {0xf3, 0x0f, 0x1e, 0xfa};

/* Returns the length of an instruction with which compilers begin a function, or 0 for any other.
 * None of these refers to its own address. */
static size_t instruction_bytes(const uint8_t *code)
{
    if (!memcmp(code, endbr64, sizeof(endbr64)))
        return sizeof(endbr64);
    size_t prefix_bytes = (code[0] & 0xf0) == 0x40; /* This is REX. */
    uint8_t opcode = code[prefix_bytes], operands = code[prefix_bytes + 1];
    bool has_only_registers = operands >= 0xc0;
    switch (opcode) {
    case 0x50 ... 0x57: /* push */ return prefix_bytes + 1;
    case 0x31: /* xor */
    case 0x85: /* test */
    case 0x89: /* mov */ return has_only_registers ? prefix_bytes + 2 : 0;
    case 0x83: /* This is sub, or the like, with a constant of one byte. */
        return has_only_registers ? prefix_bytes + 3 : 0;
    case 0x81: /* This is the same with a constant of four bytes. */
        return has_only_registers ? prefix_bytes + 6 : 0;
    default: return 0;
    }
}

size_t hooks_movable_bytes(const uint8_t *code)
{
    size_t total_bytes = 0;
    while (total_bytes < NEAR_JUMP_BYTES) {
        size_t size_bytes = instruction_bytes(code + total_bytes);
        if (!size_bytes)
            return 0;
        total_bytes += size_bytes;
    }
    return total_bytes;
}

/* The page is below the code. Above it, it could be in the heap's way. */
uint8_t *hooks_map_stubs(const void *code)
{
    uint64_t address = (uint64_t)code;
    for (uint64_t distance = SEARCH_STEP_BYTES; distance < MIN(address, SEARCH_BYTES);
         distance += SEARCH_STEP_BYTES) {
        void *wish = (void *)((address - distance) & -PAGE_BYTES);
        uint8_t *page =
            mmap(wish, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (page == MAP_FAILED)
            return NULL;
        if (page == wish)
            return page;
        munmap(page, PAGE_BYTES);
    }
    return NULL;
}

static void write_far_jump(uint8_t *place, const void *target)
{
    static const uint8_t jump_through_next_word[] = {0xff, 0x25, 0, 0, 0, 0};
    memcpy(place, jump_through_next_word, sizeof(jump_through_next_word));
    memcpy(place + sizeof(jump_through_next_word), &target, sizeof(target));
}

static void write_near_jump(uint8_t *place, const uint8_t *target)
{
    int32_t distance = (int64_t)target - (int64_t)(place + NEAR_JUMP_BYTES);
    place[0] = 0xe9;
    memcpy(place + 1, &distance, sizeof(distance));
}

static void write_stub(struct hook *hook, uint8_t *stub)
{
    size_t moved_bytes = hooks_movable_bytes(hook->function);
    uint8_t *original = stub + FAR_JUMP_BYTES;
    write_far_jump(stub, hook->stand_in);
    memcpy(original, hook->function, moved_bytes);
    write_far_jump(original + moved_bytes, hook->function + moved_bytes);
    hook->original = original;
}

enum probe_trouble hooks_install(struct hook *hooks, size_t count, uint8_t *stubs)
{
    uint64_t start = UINT64_MAX, end = 0;
    for (size_t i = 0; i < count; i++) {
        if (!hooks[i].function)
            continue;
        if (!hooks_movable_bytes(hooks[i].function))
            return PROBE_UNKNOWN_LAYOUT;
        start = MIN(start, (uint64_t)hooks[i].function & -PAGE_BYTES);
        end = MAX(end, (uint64_t)hooks[i].function + NEAR_JUMP_BYTES);
    }
    if (!stubs || end - (uint64_t)stubs > INT32_MAX)
        return PROBE_NO_ROOM;
    for (size_t i = 0; i < count; i++)
        if (hooks[i].function)
            write_stub(&hooks[i], stubs + i * STUB_BYTES);
    /* The code stays executable throughout, since other functions share its pages. */
    if (mprotect(stubs, PAGE_BYTES, PROT_READ | PROT_EXEC) ||
        mprotect((void *)start, end - start, PROT_READ | PROT_WRITE | PROT_EXEC))
        return PROBE_NO_ROOM;
    for (size_t i = 0; i < count; i++)
        if (hooks[i].function)
            write_near_jump(hooks[i].function, stubs + i * STUB_BYTES);
    mprotect((void *)start, end - start, PROT_READ | PROT_EXEC);
    return PROBE_NO_TROUBLE;
}
