/* Compiles DWARF's call frame information (CFI) for an address into rules, and applies them.
 * cfi.h has the contracts. */
#include "cfi.h"

#include <dwarf.h>

#include "cleanup.h"

#define EXPRESSION_DEPTH 16

static bool compile_rule(const Dwarf_Op *ops, size_t count, bool is_cfa, struct sgxprof_rule *rule)
{
    int64_t offset = 0;
    if (is_cfa && count == 1 && ops[0].atom == DW_OP_bregx && ops[0].number < SGXPROF_REGISTERS) {
        rule->kind = SGXPROF_RULE_REGISTER;
        rule->base = ops[0].number;
        offset = ops[0].number2;
    } else if (count == 1 && ops[0].atom == DW_OP_regx && ops[0].number < SGXPROF_REGISTERS) {
        rule->kind = SGXPROF_RULE_REGISTER;
        rule->base = ops[0].number;
    } else if (!is_cfa && ops[0].atom == DW_OP_call_frame_cfa &&
               (count == 1 || (count == 2 && ops[1].atom == DW_OP_plus_uconst))) {
        rule->kind = SGXPROF_RULE_SAVED;
        offset = count == 2 ? ops[1].number : 0;
    } else {
        Dwarf_Op *copy = count <= UINT8_MAX ? malloc(count * sizeof(*ops)) : NULL;
        if (!copy)
            return false;
        rule->kind = SGXPROF_RULE_EXPRESSION;
        rule->ops = memcpy(copy, ops, count * sizeof(*ops));
        rule->op_count = count;
    }
    rule->offset = offset;
    return rule->offset == offset;
}

static Dwarf_Frame *find_frame(struct sgxprof_module *module, uint64_t address)
{
    Dwarf_Addr bias;
    Dwarf_Frame *frame;
    address += module->bias;
    Dwarf_CFI *cfi = dwfl_module_eh_cfi(module->handle, &bias);
    if (cfi && !dwarf_cfi_addrframe(cfi, address - bias, &frame))
        return frame;
    cfi = dwfl_module_dwarf_cfi(module->handle, &bias); /* Go has only .debug_frame */
    if (cfi && !dwarf_cfi_addrframe(cfi, address - bias, &frame))
        return frame;
    return NULL;
}

static bool compile_frame(Dwarf_Frame *source, struct sgxprof_frame *frame)
{
    Dwarf_Op *ops, scratch[3];
    size_t count;
    if (dwarf_frame_info(source, NULL, NULL, &frame->signal) != SGXPROF_RIP ||
        dwarf_frame_cfa(source, &ops, &count) || !count ||
        !compile_rule(ops, count, true, &frame->cfa))
        return false;
    for (int target = 0; target < SGXPROF_REGISTERS; target++) {
        if (dwarf_frame_register(source, target, scratch, &ops, &count))
            return false;
        if (!count && !ops && target == SGXPROF_RSP) { /* same_value, as in __morestack */
            frame->rules[frame->rule_count++] =
                (struct sgxprof_rule){SGXPROF_RULE_REGISTER, target, target, 0, 0, NULL};
            continue;
        }
        if (!count) {
            /* Undefined is treated as unchanged: libdw's x86-64 defaults call rbx undefined. */
            frame->outermost |= target == SGXPROF_RIP;
            continue;
        }
        if (target == SGXPROF_RSP && count == 2 && ops[0].atom == DW_OP_call_frame_cfa &&
            ops[1].atom == DW_OP_stack_value)
            continue; /* the default, which a step applies by itself */
        struct sgxprof_rule *rule = &frame->rules[frame->rule_count++];
        rule->target = target;
        if (!compile_rule(ops, count, false, rule))
            return false;
    }
    return true;
}

static void find_saved_block(struct sgxprof_frame *frame)
{
    int64_t lowest = INT32_MAX, highest = INT32_MIN, bytes = 0;
    for (const struct sgxprof_rule *rule = frame->rules; rule < frame->rules + frame->rule_count;
         rule++) {
        if (rule->kind != SGXPROF_RULE_SAVED)
            continue;
        lowest = rule->offset < lowest ? rule->offset : lowest;
        highest = rule->offset > highest ? rule->offset : highest;
        bytes += sizeof(uint64_t);
    }
    frame->saved_offset = lowest;
    frame->saved_bytes = highest + (int64_t)sizeof(uint64_t) - lowest == bytes ? bytes : 0;
}

struct sgxprof_frame *sgxprof_frame_create(struct sgxprof_module *module, uint64_t address)
{
    CLEANUP_FREE Dwarf_Frame *source = find_frame(module, address);
    struct sgxprof_frame *frame =
        source ? calloc(1, sizeof(*frame) + SGXPROF_REGISTERS * sizeof(frame->rules[0])) : NULL;
    if (!frame || !compile_frame(source, frame)) {
        sgxprof_frame_destroy(frame);
        return NULL;
    }
    find_saved_block(frame);
    struct sgxprof_frame *trimmed =
        realloc(frame, sizeof(*frame) + frame->rule_count * sizeof(frame->rules[0]));
    return trimmed ? trimmed : frame;
}

struct sgxprof_frame *sgxprof_frame_plain(enum sgxprof_register base, int32_t size, bool outermost)
{
    struct sgxprof_frame *frame = calloc(1, sizeof(*frame) + 2 * sizeof(frame->rules[0]));
    if (!frame)
        return NULL;
    frame->outermost = outermost;
    frame->cfa = (struct sgxprof_rule){.kind = SGXPROF_RULE_REGISTER, .base = base, .offset = size};
    frame->rules[0] = (struct sgxprof_rule){.target = SGXPROF_RIP, .offset = -8};
    frame->rules[1] = (struct sgxprof_rule){.target = SGXPROF_RBP, .offset = -16};
    frame->rule_count = size > 8 ? 2 : 1;
    find_saved_block(frame);
    return frame;
}

void sgxprof_frame_destroy(struct sgxprof_frame *frame)
{
    if (!frame)
        return;
    free((void *)frame->cfa.ops);
    for (size_t i = 0; i < frame->rule_count; i++)
        free((void *)frame->rules[i].ops);
    free(frame);
}

static bool apply_binary(uint8_t atom, uint64_t *left, uint64_t right)
{
    switch (atom) {
    case DW_OP_plus: *left += right; return true;
    case DW_OP_minus: *left -= right; return true;
    case DW_OP_mul: *left *= right; return true;
    case DW_OP_and: *left &= right; return true;
    case DW_OP_shl: *left = right < 64 ? *left << right : 0; return true;
    case DW_OP_ge: *left = (int64_t)*left >= (int64_t)right; return true;
    default: return false;
    }
}

/* Covers what compilers, linkers (the PLT), glibc's signal frames and OpenSSL's assembly emit. */
static bool evaluate(const struct sgxprof_rule *rule, const uint64_t *registers, uint64_t cfa,
                     bool is_cfa, struct sgxprof_memory *memory, uint64_t *value_ret)
{
    uint64_t stack[EXPRESSION_DEPTH];
    size_t depth = 0;
    bool is_value = is_cfa;
    for (const Dwarf_Op *op = rule->ops; op < rule->ops + rule->op_count; op++) {
        if (depth == EXPRESSION_DEPTH)
            return false;
        if (op->atom >= DW_OP_breg0 && op->atom < DW_OP_breg0 + SGXPROF_REGISTERS) {
            stack[depth++] = registers[op->atom - DW_OP_breg0] + op->number;
        } else if (op->atom >= DW_OP_lit0 && op->atom <= DW_OP_lit31) {
            stack[depth++] = op->atom - DW_OP_lit0;
        } else if (op->atom >= DW_OP_const1u && op->atom <= DW_OP_consts) {
            stack[depth++] = op->number;
        } else if (op->atom == DW_OP_call_frame_cfa) {
            stack[depth++] = cfa;
        } else if (!depth) {
            return false;
        } else if (op->atom == DW_OP_plus_uconst) {
            stack[depth - 1] += op->number;
        } else if (op->atom == DW_OP_deref) {
            if (!sgxprof_memory_read(memory, stack[depth - 1], &stack[depth - 1]))
                return false;
        } else if (op->atom == DW_OP_stack_value) {
            is_value = true;
        } else if (op->atom == DW_OP_drop) {
            depth--;
        } else if (--depth == 0 || !apply_binary(op->atom, &stack[depth - 1], stack[depth])) {
            return false;
        }
    }
    if (!depth)
        return false;
    *value_ret = stack[depth - 1];
    return is_value || sgxprof_memory_read(memory, *value_ret, value_ret);
}

bool sgxprof_frame_cfa(const struct sgxprof_frame *frame, const uint64_t *registers,
                       struct sgxprof_memory *memory, uint64_t *cfa_ret)
{
    if (frame->cfa.kind == SGXPROF_RULE_EXPRESSION)
        return evaluate(&frame->cfa, registers, 0, true, memory, cfa_ret);
    *cfa_ret = registers[frame->cfa.base] + frame->cfa.offset;
    return true;
}

bool sgxprof_frame_step(const struct sgxprof_frame *frame, uint64_t *registers,
                        struct sgxprof_memory *memory)
{
    uint64_t cfa, values[SGXPROF_REGISTERS];
    if (!sgxprof_frame_cfa(frame, registers, memory, &cfa))
        return false;
    sgxprof_memory_expect(memory, cfa + frame->saved_offset, frame->saved_bytes);
    /* Every rule sees the old registers: a frame may keep rip in r14 and also save r14. */
    for (size_t i = 0; i < frame->rule_count; i++) {
        const struct sgxprof_rule *rule = &frame->rules[i];
        bool known = true;
        if (rule->kind == SGXPROF_RULE_SAVED)
            known = sgxprof_memory_read(memory, cfa + rule->offset, &values[i]);
        else if (rule->kind == SGXPROF_RULE_REGISTER)
            values[i] = registers[rule->base];
        else
            known = evaluate(rule, registers, cfa, false, memory, &values[i]);
        /* In an epilogue, popped registers are still described, below the copied stack. */
        if (!known && rule->target == SGXPROF_RIP)
            return false;
        if (!known)
            values[i] = registers[rule->target];
    }
    registers[SGXPROF_RSP] = cfa;
    for (size_t i = 0; i < frame->rule_count; i++)
        registers[frame->rules[i].target] = values[i];
    return true;
}
