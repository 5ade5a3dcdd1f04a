/* Changes a traced native process so that CPUID, RDTSC, time queries and malloc stop it.
 * tracee.h has the contracts. */
#include "tracee.h"

#include <cpuid.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <x86intrin.h>

#include "../unwind/cleanup.h"
#include "instruction.h"

#define BREAKPOINT 0xcc
static const uint8_t CPUID[] = {0x0f, 0xa2}, RDTSC[] = {0x0f, 0x31}, RDTSCP[] = {0x0f, 0x01, 0xf9};

struct sgxprof_tracee *sgxprof_tracee_create(uint32_t pid)
{
    struct sgxprof_tracee *tracee = calloc(1, sizeof(*tracee));
    if (tracee) {
        tracee->space.pid = pid;
        tracee->space.is_held = true;
        sgxprof_remote_init(&tracee->remote, pid, true);
    }
    return tracee;
}

void sgxprof_tracee_destroy(struct sgxprof_tracee *tracee)
{
    if (!tracee)
        return;
    sgxprof_remote_deinit(&tracee->remote);
    sgxprof_space_deinit(&tracee->space);
    free(tracee);
}

/* The same two bytes can be an operand or data, so they count only if decoding gets to them. */
static bool starts_instruction(struct sgxprof_module *module, uint64_t address)
{
    uint64_t at;
    const struct sgxprof_symbol *symbol = sgxprof_module_function(module, address);
    if (symbol && symbol->sized) {
        at = symbol->start;
    } else {
        struct sgxprof_frame *frame = sgxprof_frame_create(module, address);
        bool is_code = frame != NULL;
        sgxprof_frame_destroy(frame);
        if (!is_code || !sgxprof_module_function_start(module, address, &at))
            return false;
    }
    const uint8_t *code = sgxprof_module_bytes(module, at, address - at);
    for (size_t length; code && at < address; at += length, code += length)
        if (!(length = sgxprof_instruction_length(code, address - at)))
            return false;
    return at == address;
}

static void mark_cpuids(struct sgxprof_module *module, const Elf64_Phdr *segment, uint64_t bias,
                        pid_t thread)
{
    const uint8_t *code = sgxprof_module_bytes(module, segment->p_vaddr, segment->p_filesz);
    for (const uint8_t *found = code;
         found && (found = memmem(found, code + segment->p_filesz - found, CPUID, sizeof(CPUID)));
         found++) {
        uint64_t address = segment->p_vaddr + (found - code);
        if (!starts_instruction(module, address))
            continue;
        errno = 0;
        long word = ptrace(PTRACE_PEEKTEXT, thread, bias + address, NULL);
        if (!errno && !memcmp(&word, CPUID, sizeof(CPUID)))
            ptrace(PTRACE_POKETEXT, thread, bias + address, (word & ~0xffL) | BREAKPOINT);
    }
}

static bool is_known(const struct sgxprof_space *space, uint64_t start,
                     const struct sgxprof_module *module)
{
    for (size_t i = space->mapping_count; i--;)
        if (start - space->mappings[i].start < space->mappings[i].size)
            return space->mappings[i].start == start && space->mappings[i].module == module;
    return false;
}

int sgxprof_tracee_find_code(struct sgxprof_tracee *tracee, struct sgxprof_profile *profile,
                             pid_t thread, bool mark)
{
    char line[PATH_MAX + 128], rights[5];
    snprintf(line, sizeof(line), "/proc/%d/maps", thread);
    CLEANUP_FCLOSE FILE *maps = fopen(line, "re");
    while (maps && fgets(line, sizeof(line), maps)) {
        uint64_t start, offset;
        char *path = strchr(line, '/');
        if (sscanf(line, "%" SCNx64 "-%*x %4s %" SCNx64, &start, rights, &offset) != 3 || !path ||
            strcmp(rights + 2, "xp"))
            continue;
        path[strcspn(path, "\n")] = '\0';
        struct sgxprof_module *module = sgxprof_profile_module(profile, path);
        if (!module)
            return -ENOMEM;
        if (is_known(&tracee->space, start, module) || !sgxprof_module_open(module, 0))
            continue;
        struct sgxprof_span span;
        for (size_t i = 0; i < module->segment_count; i++) {
            if (!sgxprof_module_code_span(module, i, &span) || span.offset != offset)
                continue;
            if (sgxprof_space_map(&tracee->space,
                                  (struct sgxprof_mapping){start, span.size, offset, module}))
                return -ENOMEM;
            if (mark)
                mark_cpuids(module, &module->segments[i], start - span.address, thread);
        }
    }
    return 0;
}

void sgxprof_tracee_hide_vdso(struct sgxprof_tracee *tracee, pid_t thread, uint64_t rsp)
{
    /* The stack holds argc, then the arguments, the environment and the auxiliary vector. */
    struct sgxprof_memory *memory = &tracee->remote.memory;
    uint64_t word, at = rsp + 8;
    sgxprof_remote_forget(&tracee->remote);
    for (int ends = 0; ends < 2 && sgxprof_memory_read(memory, at, &word); at += 8)
        ends += !word;
    for (; sgxprof_memory_read(memory, at, &word) && word != AT_NULL; at += 16)
        if (word == AT_SYSINFO_EHDR)
            ptrace(PTRACE_POKEDATA, thread, at, (long)AT_IGNORE);
}

static void set_debug_register(pid_t thread, size_t number, uint64_t value)
{
    ptrace(PTRACE_POKEUSER, thread, offsetof(struct user, u_debugreg) + 8 * number, value);
}

void sgxprof_tracee_watch_malloc(struct sgxprof_tracee *tracee, pid_t thread)
{
    static const char *const names[] = {"malloc", "calloc", "realloc"};
    for (size_t i = 0; i < tracee->space.mapping_count; i++) {
        const struct sgxprof_mapping *mapping = &tracee->space.mappings[i];
        const char *path = mapping->module->path;
        if (!strstr(path, "/libc.so.") && !strstr(path, "/libc-2."))
            continue;
        /* glibc's code has the same address as it has offset. */
        uint64_t address, enabled = 0;
        for (size_t slot = 0; slot < sizeof(names) / sizeof(names[0]); slot++) {
            if (sgxprof_module_find_symbol(mapping->module, names[slot], &address)) {
                set_debug_register(thread, slot, mapping->start - mapping->offset + address);
                enabled |= 1 << 2 * slot;
            }
        }
        set_debug_register(thread, 7, enabled);
    }
}

void sgxprof_tracee_unwatch(pid_t thread) { set_debug_register(thread, 7, 0); }

enum sgxprof_trap sgxprof_tracee_emulate(struct sgxprof_tracee *tracee,
                                         struct sgxprof_profile *profile, int signal,
                                         struct user_regs_struct *registers)
{
    unsigned a, b, c, d;
    if (signal == SIGTRAP) {
        const struct sgxprof_location *site =
            sgxprof_profile_locate(profile, &tracee->space, registers->rip - 1, false);
        if (!site || sgxprof_decode_trap(site, 0) != SGXPROF_TRAP_CPUID)
            return SGXPROF_TRAP_NONE;
        __cpuid_count(registers->rax, registers->rcx, a, b, c, d);
        registers->rax = a, registers->rbx = b, registers->rcx = c, registers->rdx = d;
        registers->rip += sizeof(CPUID) - 1;
        return SGXPROF_TRAP_CPUID;
    }

    /* From memory, so that generated code counts too. */
    uint8_t code[sizeof(RDTSCP)] = {0};
    if (signal != SIGSEGV || pread(tracee->remote.fd, code, sizeof(code), registers->rip) < 0)
        return SGXPROF_TRAP_NONE;
    bool with_cpu = !memcmp(code, RDTSCP, sizeof(RDTSCP));
    if (!with_cpu && memcmp(code, RDTSC, sizeof(RDTSC)))
        return SGXPROF_TRAP_NONE;
    uint64_t ticks = with_cpu ? __rdtscp(&c) : __rdtsc();
    registers->rax = (uint32_t)ticks, registers->rdx = ticks >> 32;
    if (with_cpu)
        registers->rcx = c;
    registers->rip += with_cpu ? sizeof(RDTSCP) : sizeof(RDTSC);
    return SGXPROF_TRAP_RDTSC;
}

int sgxprof_tracee_unwind(struct sgxprof_tracee *tracee, struct sgxprof_profile *profile,
                          const struct user_regs_struct *r, struct sgxprof_sample *sample_ret)
{
    uint64_t registers[SGXPROF_REGISTERS] = {r->rax, r->rdx, r->rcx, r->rbx, r->rsi, r->rdi,
                                             r->rbp, r->rsp, r->r8,  r->r9,  r->r10, r->r11,
                                             r->r12, r->r13, r->r14, r->r15, r->rip};
    sgxprof_remote_forget(&tracee->remote);
    return sgxprof_unwind(profile, &tracee->space, NULL, registers, &tracee->remote.memory,
                          sample_ret);
}
