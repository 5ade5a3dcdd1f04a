/* Walks a stack from a set of registers, one frame at a time.
 * unwind.h has the contracts. */
#include "unwind.h"

#include <errno.h>

#include "requests.h"

/* A saved frame pointer further up than this is taken to be an ordinary value. */
#define MAX_FRAME_BYTES (1 << 20)

bool sgxprof_layout_read(const struct sgxprof_layout *layout, struct sgxprof_memory *memory,
                         uint64_t address, uint64_t *registers_ret)
{
    uint64_t size = 0;
    for (size_t i = 0; i < SGXPROF_REGISTERS; i++)
        size = layout->offsets[i] + 8 > size ? layout->offsets[i] + 8 : size;
    sgxprof_memory_expect(memory, address, size);
    for (size_t i = 0; i < SGXPROF_REGISTERS; i++)
        if (!sgxprof_memory_read(memory, address + layout->offsets[i], &registers_ret[i]))
            return false;
    return true;
}

static bool is_open(const struct sgxprof_location *location)
{
    return location->module && location->module->state == SGXPROF_MODULE_OPEN;
}

enum sgxprof_trap sgxprof_trap_of(const uint8_t *code)
{
    if (!code || code[0] != 0x0f)
        return SGXPROF_TRAP_OTHER;
    if (code[1] == 0xa2)
        return SGXPROF_TRAP_CPUID;
    if (code[1] == 0x31 || (code[1] == 0x01 && code[2] == 0xf9))
        return SGXPROF_TRAP_RDTSC;
    return code[1] == 0x05 ? SGXPROF_TRAP_SYSCALL : SGXPROF_TRAP_OTHER;
}

enum sgxprof_trap sgxprof_decode_trap(const struct sgxprof_location *location, int adjustment)
{
    return sgxprof_trap_of(
        is_open(location)
            ? sgxprof_module_bytes(location->module, location->address + adjustment, 3)
            : NULL);
}

/* Steps out of JIT code, or assembly without CFI, by following the frame pointer. */
static bool step_by_frame_pointer(uint64_t *registers, struct sgxprof_memory *memory)
{
    uint64_t frame = registers[SGXPROF_RBP];
    if (frame - registers[SGXPROF_RSP] > MAX_FRAME_BYTES)
        return false;
    sgxprof_memory_expect(memory, frame, 16);
    if (!sgxprof_memory_read(memory, frame + 8, &registers[SGXPROF_RIP]) ||
        !sgxprof_memory_read(memory, frame, &registers[SGXPROF_RBP]))
        return false;
    registers[SGXPROF_RSP] = frame + 16;
    return true;
}

static enum sgxprof_step step(const struct sgxprof_location *location,
                              const struct sgxprof_contexts *contexts, uint64_t *registers,
                              struct sgxprof_memory *memory, struct sgxprof_stack *stack)
{
    const struct sgxprof_frame *frame = location->frame;
    uint64_t cfa;
    if (location->landmark == SGXPROF_LANDMARK_NO_CFI)
        return SGXPROF_STEP_FAILED;
    if (frame && contexts && location->landmark >= SGXPROF_LANDMARK_HANDLER) {
        bool found = sgxprof_frame_cfa(frame, registers, memory, &cfa) &&
                     sgxprof_layout_read(&contexts->trap_layout, memory,
                                         cfa + contexts->trap_above_cfa, registers);
        return found ? SGXPROF_STEP_TRAPPED : SGXPROF_STEP_FAILED;
    }
    if (frame && frame->outermost)
        return SGXPROF_STEP_FINISHED;
    if (frame) {
        if (!sgxprof_frame_step(frame, registers, memory))
            return SGXPROF_STEP_FAILED;
        return frame->signal ? SGXPROF_STEP_INTERRUPTED : SGXPROF_STEP_CALLER;
    }
    if (sgxprof_has_role(location, SGXPROF_ROLE_LINKER) && is_open(location))
        return SGXPROF_STEP_FINISHED; /* its entry point has no CFI */
    if (!location->module || is_open(location))
        return step_by_frame_pointer(registers, memory) ? SGXPROF_STEP_CALLER : SGXPROF_STEP_FAILED;
    return contexts && contexts->step_without_file
               ? contexts->step_without_file(location, contexts, registers, memory, stack)
               : SGXPROF_STEP_FAILED;
}

/* Tells the languages where a process has its runtime, whenever that has changed. */
static void attach(struct sgxprof_profile *profile, struct sgxprof_space *space,
                   const struct sgxprof_location *location, uint64_t address)
{
    const struct sgxprof_module *module = location->module;
    struct sgxprof_attached *runtime =
        module->help & SGXPROF_HELP_STEPS ? &space->compiler : &space->interpreter;
    uint64_t base = address - location->address;
    if (runtime->module != module || runtime->base != base)
        profile->languages->attach(profile->languages, space->pid, module, base);
    *runtime = (struct sgxprof_attached){module, base};
}

/* Lets a language step out of generated code. The frames that it names replace the location, unless
 * the stack would be left empty. */
static bool step_by_language(struct sgxprof_profile *profile, const struct sgxprof_space *space,
                             const struct sgxprof_location *location, bool is_return,
                             uint64_t *registers, struct sgxprof_stack *stack)
{
    if (location->frame || !space->compiler.module ||
        (location->module && location->module != space->compiler.module))
        return false;
    stack->depth--;
    bool stepped =
        profile->languages->step(profile->languages, space->pid, is_return, registers, stack);
    stack->depth += !stepped || !stack->depth;
    return stepped;
}

int sgxprof_unwind(struct sgxprof_profile *profile, struct sgxprof_space *space,
                   const struct sgxprof_contexts *contexts, uint64_t *registers,
                   struct sgxprof_memory *memory, struct sgxprof_sample *sample_ret)
{
    struct sgxprof_stack *stack = &sample_ret->stack;
    memset(stack, 0, offsetof(struct sgxprof_stack, locations));
    stack->syscall = -1;
    stack->cut = SGXPROF_CUT_NO_UNWIND_INFO;
    sample_ret->request_bytes = 0;

    enum sgxprof_step last = SGXPROF_STEP_INTERRUPTED;
    bool at_wrapper = false, on_socket = false;
    struct sgxprof_host_frame hosts[SGXPROF_MAX_DEPTH];
    size_t host_count = 0;
    for (size_t steps = 0;; steps++) {
        if (steps == SGXPROF_MAX_DEPTH || stack->depth == SGXPROF_MAX_DEPTH) {
            stack->cut = SGXPROF_CUT_TOO_DEEP;
            break;
        }
        const struct sgxprof_location *location = sgxprof_profile_locate(
            profile, space, registers[SGXPROF_RIP], last == SGXPROF_STEP_CALLER);
        if (!location)
            return -ENOMEM;
        if (!steps && location->landmark == SGXPROF_LANDMARK_HANDLER_ENTRY)
            stack->by_trap = true;
        if (last == SGXPROF_STEP_TRAPPED && !stack->trap)
            stack->trap = sgxprof_decode_trap(location, 0);

        if (location->landmark != SGXPROF_LANDMARK_FALSE_FRAME || !steps) {
            /* A wrapper that ends in SYSCALL got here by a trap, not by a jump. */
            if (at_wrapper && !stack->trap &&
                sgxprof_decode_trap(location, -1) == SGXPROF_TRAP_SYSCALL)
                stack->trap = SGXPROF_TRAP_SYSCALL;
            /* A runtime starts threads on fresh stacks, above which lies no return address. */
            if (!location->module && steps && !at_wrapper && last == SGXPROF_STEP_CALLER) {
                const struct sgxprof_location *callee =
                    sgxprof_profile_location(profile, stack->locations[stack->depth - 1]);
                if (sgxprof_in_runtime(callee))
                    break;
            }
            at_wrapper = false;
            stack->locations[stack->depth++] = location->id;
        }
        if (!memory)
            break;

        bool is_return = last == SGXPROF_STEP_CALLER;
        unsigned help = space->is_held && location->module ? location->module->help : 0;
        if (help & (SGXPROF_HELP_STEPS | SGXPROF_HELP_SPLICES) && is_open(location))
            attach(profile, space, location, registers[SGXPROF_RIP] - is_return);
        uint64_t sp = registers[SGXPROF_RSP];
        last = step_by_language(profile, space, location, is_return, registers, stack)
                   ? SGXPROF_STEP_CALLER
                   : step(location, contexts, registers, memory, stack);
        if (help & SGXPROF_HELP_SPLICES)
            hosts[host_count++] = (struct sgxprof_host_frame){stack->depth - 1, location->address,
                                                              sp, registers[SGXPROF_RSP]};
        if (last == SGXPROF_STEP_FAILED)
            break;
        if (last == SGXPROF_STEP_FINISHED || !registers[SGXPROF_RIP]) {
            stack->cut = SGXPROF_CUT_NONE;
            break;
        }
        on_socket |= location->landmark == SGXPROF_LANDMARK_SOCKET;
        if (location->landmark == SGXPROF_LANDMARK_SYSCALL_ENTRY) {
            at_wrapper = true;
            /* In the entry code itself, rax may already be scratch. */
            if (steps && stack->syscall < 0 && registers[SGXPROF_RAX] <= SGXPROF_MAX_SYSCALL) {
                stack->syscall = registers[SGXPROF_RAX];
                sample_ret->request_bytes = sgxprof_request_bytes(registers, on_socket, memory);
            }
        }
    }
    if (host_count)
        profile->languages->splice(profile->languages, space->pid, hosts, host_count, stack);
    return 0;
}
