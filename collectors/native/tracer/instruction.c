/* Measures the length of an x86-64 instruction.
 * instruction.h has the contracts. */
#include "instruction.h"

#include <assert.h>
#include <stdbool.h>
#include <string.h>

/*
 * What follows each opcode:
 *   .  nothing      m  ModRM            B  ModRM, imm8      Z  ModRM, imm16/32
 *   b  imm8         w  imm16            e  imm16, imm8      d  imm32
 *   z  imm16/32     v  imm16/32/64      o  address          !  invalid
 *   t, T  like B, Z for TEST and like m otherwise
 * and what is not an opcode:
 *   p  prefix       r  REX              x  escape           V  VEX or EVEX
 */
// clang-format off
static const char one_byte[] =
    "mmmmbz!!mmmmbz!x" "mmmmbz!!mmmmbz!!" "mmmmbzp!mmmmbzp!" "mmmmbzp!mmmmbzp!"
    "rrrrrrrrrrrrrrrr" "................" "!!VmppppzZbB...." "bbbbbbbbbbbbbbbb"
    "BZ!Bmmmmmmmmmmmm" "..........!....." "oooo....bz......" "bbbbbbbbvvvvvvvv"
    "BBw.VVBZe.w..b!." "mmmm!!!.mmmmmmmm" "bbbbbbbbdd!b...." "p.pp..tT......mm";

static const char after_0f[] =
    "mmmm!.....!.!m.B" "mmmmmmmmmmmmmmmm" "mmmm!!!!mmmmmmmm" "......!.x!x!!!!!"
    "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "BBBBmmm.mm!!mmmm"
    "dddddddddddddddd" "mmmmmmmmmmmmmmmm" "...mBm!!...mBmmm" "mmmmmmmmmmBmmmmm"
    "mmBmBBBm........" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm";
// clang-format on

static_assert(sizeof one_byte == 257 && sizeof after_0f == 257, "one letter per opcode");

/* Steps over the opcode and returns its letter. */
static char read_opcode(const uint8_t **cursor)
{
    const uint8_t *p = *cursor;
    uint8_t first = *p++;
    char kind = one_byte[first];

    if (kind == 'x') {
        kind = after_0f[*p++];
        if (kind == 'x')
            kind = p++ [-1] == 0x38 ? 'm' : 'B';
    } else if (kind == 'V') {
        int map = first == 0xc5 ? 1 : *p & 7;
        p += first == 0xc5 ? 1 : first == 0xc4 ? 2 : 3;
        kind = map == 1 ? after_0f[*p] : map == 3 ? 'B' : 'm';
        p++;
    }
    *cursor = p;
    return kind;
}

static size_t modrm_length(const uint8_t *p)
{
    int mod = p[0] >> 6, rm = p[0] & 7;
    if (mod == 3)
        return 1;
    bool sib = rm == 4;
    int base = sib ? p[1] & 7 : rm;
    return 1 + sib + (mod == 1 ? 1 : mod == 2 || base == 5 ? 4 : 0);
}

size_t sgxprof_instruction_length(const uint8_t *code, size_t available)
{
    uint8_t bytes[32] = {0};
    memcpy(bytes, code, available < 15 ? available : 15);

    const uint8_t *p = bytes;
    bool operand16 = false, address32 = false, wide = false;
    for (; one_byte[*p] == 'p' || one_byte[*p] == 'r'; p++) {
        operand16 |= *p == 0x66;
        address32 |= *p == 0x67;
        wide = (*p & 0xf8) == 0x48;
    }
    size_t z = operand16 && !wide ? 2 : 4;

    char kind = read_opcode(&p);
    bool is_test = (*p >> 3 & 7) < 2;
    size_t length = p - bytes;
    switch (kind) {
    case '.': break;
    case 'm': length += modrm_length(p); break;
    case 'B': length += modrm_length(p) + 1; break;
    case 'Z': length += modrm_length(p) + z; break;
    case 't': length += modrm_length(p) + is_test; break;
    case 'T': length += modrm_length(p) + is_test * z; break;
    case 'b': length += 1; break;
    case 'w': length += 2; break;
    case 'e': length += 3; break;
    case 'd': length += 4; break;
    case 'z': length += z; break;
    case 'v': length += wide ? 8 : z; break;
    case 'o': length += address32 ? 4 : 8; break;
    default: return 0;
    }
    return length <= 15 && length <= available ? length : 0;
}
