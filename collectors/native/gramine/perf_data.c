/* Reads the records of Gramine's profiler, and unwinds the copy of the stack in each sample.
 * perf_data.h has the contracts. */
#include "perf_data.h"

#include <errno.h>
#include <linux/perf_event.h>

#include "contexts.h"

#define CACHE_LINE_BYTES 64
/* In a sample with a stack, this many bytes come before the copy of the stack. */
#define STACK_OFFSET 200

static int read_mapping(struct sgxprof_profile *profile, struct sgxprof_space *space,
                        struct sgxprof_cursor body)
{
    struct {
        uint32_t pid, tid;
        uint64_t start, size, offset;
    } fields;
    const char *path;
    if (!sgxprof_cursor_read(&body, sizeof(fields), &fields) ||
        !(path = sgxprof_cursor_string(body)))
        return -EBADMSG;
    struct sgxprof_module *module = sgxprof_profile_module(profile, path);
    if (!module)
        return -ENOMEM;
    return sgxprof_space_map(
        space, (struct sgxprof_mapping){fields.start, fields.size, fields.offset, module});
}

static bool read_stack(struct sgxprof_cursor body, uint64_t *registers,
                       struct sgxprof_memory *memory_ret)
{
    /* perf's order is ax bx cx dx si di bp sp ip flags r8 to r15. */
    static const uint8_t position[SGXPROF_REGISTERS] = {0,  3,  2,  1,  4,  5,  6,  7, 10,
                                                        11, 12, 13, 14, 15, 16, 17, 8};
    struct {
        uint64_t callchain_length, abi, registers[18], stack_size;
    } fields;
    if (!sgxprof_cursor_read(&body, sizeof(fields), &fields) || fields.callchain_length ||
        fields.abi != PERF_SAMPLE_REGS_ABI_64 ||
        !sgxprof_cursor_take(&body, fields.stack_size, &memory_ret->window) ||
        body.left != sizeof(uint64_t))
        return false;
    for (size_t i = 0; i < SGXPROF_REGISTERS; i++)
        registers[i] = fields.registers[position[i]];
    memory_ret->start = registers[SGXPROF_RSP];
    return true;
}

static int read_sample(struct sgxprof_profile *profile, struct sgxprof_space *space,
                       struct sgxprof_cursor body, uint64_t *lines_read_ret)
{
    struct {
        uint64_t ip;
        uint32_t pid, tid;
        uint64_t period;
    } fields;
    uint64_t registers[SGXPROF_REGISTERS];
    struct sgxprof_memory memory = {0};
    if (!sgxprof_cursor_read(&body, sizeof(fields), &fields) || fields.pid != fields.tid ||
        (body.left && !read_stack(body, registers, &memory)))
        return -EBADMSG;
    registers[SGXPROF_RIP] = fields.ip;
    space->pid = fields.pid;

    struct sgxprof_sample sample;
    uint32_t id;
    int error = sgxprof_unwind(profile, space, &sgxprof_gramine_contexts, registers,
                               body.left ? &memory : NULL, &sample);
    *lines_read_ret = memory.lines_read;
    const struct sgxprof_counts counts = {.samples = 1, .request_bytes = sample.request_bytes};
    return error ?: sgxprof_profile_count(profile, space, &sample.stack, counts, &id);
}

/* GCC deletes a loop that has nothing but __builtin_prefetch in it. */
static void prefetch(uintptr_t address) { __asm__ volatile("prefetcht0 (%0)" : : "r"(address)); }

/* Unwinding is a chain of cache misses. The next stack is probably shaped like the last one, so
 * the same parts of it are fetched while the current one is unwound. */
static void prefetch_sample(struct sgxprof_cursor next, uint64_t lines)
{
    uintptr_t start = (uintptr_t)next.position;
    for (size_t at = 0; at <= STACK_OFFSET; at += CACHE_LINE_BYTES)
        prefetch(start + at);
    for (; lines; lines &= lines - 1) {
        uintptr_t line = start + STACK_OFFSET + __builtin_ctzll(lines) * SGXPROF_LINE_BYTES;
        for (size_t at = 0; at <= SGXPROF_LINE_BYTES; at += CACHE_LINE_BYTES)
            prefetch(line + at);
    }
}

int sgxprof_perf_data_feed(struct sgxprof_profile *profile, struct sgxprof_space *space,
                           const void *bytes, size_t size, size_t *consumed_ret)
{
    struct sgxprof_cursor rest = {bytes, size}, body;
    struct perf_event_header header;
    uint64_t lines_read = 0;
    for (*consumed_ret = 0; sgxprof_cursor_read(&rest, sizeof(header), &header);
         *consumed_ret = size - rest.left) {
        if (header.size < sizeof(header) ||
            (header.type != PERF_RECORD_SAMPLE && header.type != PERF_RECORD_MMAP &&
             header.type != PERF_RECORD_COMM))
            return -EBADMSG;
        if (!sgxprof_cursor_take(&rest, header.size - sizeof(header), &body))
            break;
        if (lines_read && rest.left >= header.size)
            prefetch_sample(rest, lines_read);

        int error = 0;
        if (header.type == PERF_RECORD_SAMPLE)
            error = read_sample(profile, space, body, &lines_read);
        else if (header.type == PERF_RECORD_MMAP)
            error = read_mapping(profile, space, body);
        if (error)
            return error;
    }
    return 0;
}
