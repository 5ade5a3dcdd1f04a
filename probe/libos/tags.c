/* Gives each of the program's mappings a tag. helper.h has the contracts.
 *
 * A tag reads "[=SSSSSNNNNNNN]": the stack's id + 1 and the request's serial number, in
 * hexadecimal. A stack takes a hundred times as long as a small mapping, so a program that maps
 * very often cannot get one for each. Such a mapping is given the stack of the last similar one
 * that had its own, and has "~" in place of "=". */
#include "helper.h"

#define STACK_AT 2
#define STACK_DIGITS 5
#define SERIAL_AT (STACK_AT + STACK_DIGITS)
#define SERIAL_DIGITS 7
#define SERIAL_MASK ((UINT64_C(1) << 4 * SERIAL_DIGITS) - 1)
/* Gramine needs longer to zero this much than sgxprof needs for a stack. */
#define ALWAYS_BYTES (4 << 20)
/* Memory that grows gets a stack for each such part of it, however busy sgxprof is. */
#define GROWTH_PARTS 256
#define GROUPS 256

static uint64_t count;
static uint64_t level_at_last_growth;
static uint32_t last_stacks[GROUPS];

/* Mappings are similar if they have the same flags, and sizes within a factor of two. */
static uint32_t *last_stack_of(uint64_t bytes, uint64_t flags)
{
    uint64_t key = flags << 6 | __builtin_clzll(bytes);
    return &last_stacks[(key * UINT64_C(0x9e3779b97f4a7c15) >> 32) % GROUPS];
}

static bool is_growth(void)
{
    uint64_t level = board->level_bytes;
    if (level <= level_at_last_growth + level_at_last_growth / GROWTH_PARTS)
        return false;
    level_at_last_growth = level;
    return true;
}

static void write_digits(char *digits, size_t length, uint64_t number)
{
    for (; length; length--, number /= 16)
        digits[length - 1] = "0123456789abcdef"[number % 16];
}

void tags_add(const struct call *call, uint64_t address, uint64_t bytes, uint64_t flags,
              bool wants_stack)
{
    uint32_t *last_stack = last_stack_of(bytes, flags);
    uint64_t stack = *last_stack;
    bool has_own_stack =
        wants_stack || !stack || bytes >= ALWAYS_BYTES || may_take_stack() || is_growth();
    if (has_own_stack) {
        stack = notify(call, NOTICE_MAPPED, 0);
        if (stack >> 4 * STACK_DIGITS)
            stack = 0;
        if (stack)
            *last_stack = stack;
    }
    char tag[COMMENT_BYTES] = "[=SSSSSNNNNNNN]";
    if (!has_own_stack)
        tag[1] = '~';
    write_digits(tag + STACK_AT, STACK_DIGITS, stack);
    write_digits(tag + SERIAL_AT, SERIAL_DIGITS,
                 board->first_serial + __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED));
    tree_set_comment(address, tag);
}

bool is_tag(const char *comment)
{
    return comment[0] == '[' && (comment[1] == '=' || comment[1] == '~');
}

uint64_t tags_count(void) { return __atomic_load_n(&count, __ATOMIC_RELAXED); }

bool tag_is_newer(const char *comment, uint64_t earlier_count)
{
    uint64_t serial = 0;
    for (const char *digit = comment + SERIAL_AT; digit < comment + SERIAL_AT + SERIAL_DIGITS;
         digit++)
        serial = 16 * serial + (*digit <= '9' ? *digit - '0' : *digit - 'a' + 10);
    uint64_t later_by = (serial - board->first_serial - earlier_count) & SERIAL_MASK;
    return later_by < tags_count() - earlier_count;
}
