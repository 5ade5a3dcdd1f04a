/* SGX data structures, laid out as in Intel's SDM, volume 3D. Also included from assembly. */
#pragma once

/* Fields of struct tcs and struct gprsgx that transition.S reads. */
#define TCS_CSSA 24
#define TCS_AEP 40
#define TCS_EENTER 72
#define TCS_ERESUME 80
#define TCS_ENTRY 88
#define TCS_ENTRY_FS 96
#define TCS_SSA 104
#define TCS_FRAME_SIZE 112
#define TCS_HOST_FS 120
#define TCS_HOST_GS 128
#define TCS_HOST_RETURN 136
#define TCS_SCRATCH_END 184

#define GPR_RSP 32
#define GPR_RFLAGS 128
#define GPR_RIP 136
#define GPR_FSBASE 168
#define GPR_GSBASE 176
#define GPR_SIZE 184

/* The TCSs are found by their GS base: first its gigabyte, then its page within that. */
#define GIGABYTE_SHIFT 30
#define PAGES_PER_GIGABYTE (1 << 18)

#ifndef __ASSEMBLER__

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PAGE 4096UL
#define ENCLU "\x0f\x01\xd7"
#define ENCLU_BYTES 3

enum leaf { EREPORT, EGETKEY, EENTER, ERESUME, EEXIT, EACCEPT, EMODPE, EACCEPTCOPY };
enum page_type { PT_TCS = 1, PT_REG = 2, PT_TRIM = 4 };
enum vector { VEC_NONE = -1, VEC_UD = 6, VEC_GP = 13, VEC_PF = 14 };

#define SECINFO_PERMS 7
#define SECINFO_PENDING 8
#define SECINFO_TYPE(flags) ((flags) >> 8 & 0xff)

#define ATTR_INIT 1
#define ATTR_DEBUG 2
#define ATTR_MODE64 4
#define MISC_EXINFO 1

/* Page-fault error code. */
#define PF_PRESENT 0x1
#define PF_WRITE 0x2
#define PF_FETCH 0x10
#define PF_SGX 0x8000

struct attributes {
    uint64_t flags, xfrm;
};

struct secs {
    uint64_t size, base;
    uint32_t ssa_frame_pages, miscselect;
    uint8_t reserved[24];
    struct attributes attributes;
};

struct tcs {
    uint64_t state, flags, ossa;
    uint32_t cssa, nssa;
    uint64_t oentry, aep, ofsbase, ogsbase;
    uint32_t fslimit, gslimit;

    /* The rest of the page belongs to the processor, that is, to us. */
    const void *eenter, *eresume;
    uint64_t entry, entry_fs, ssa, frame_size;
    uint64_t host_fs, host_gs, host_return;
    uint64_t scratch[5]; /* the frame that IRETQ pops at the end of ERESUME */
    int aex_cause;
    bool has_exinfo;
    uint64_t entry_gs;
};

/* The last bytes of an SSA frame; the frame starts with an XSAVE area. */
struct gprsgx {
    uint64_t regs[16]; /* in the order of their instruction encoding: RAX, RCX, RDX, ... */
    uint64_t rflags, rip, ursp, urbp;
    uint32_t exitinfo, reserved;
    uint64_t fsbase, gsbase;
};

/* Sits right below struct gprsgx. */
struct exinfo {
    uint64_t address;
    uint32_t error, reserved;
};

struct sigstruct {
    uint8_t header[128], modulus[384], exponent[4], signature[384];
    uint32_t miscselect, miscmask;
    uint8_t reserved1[20];
    struct attributes attributes, attribute_mask;
    uint8_t enclave_hash[32], reserved2[32];
    uint16_t isvprodid, isvsvn;
};

struct report {
    uint8_t cpusvn[16];
    uint32_t miscselect;
    uint8_t reserved1[28];
    struct attributes attributes;
    uint8_t mrenclave[32], reserved2[32], mrsigner[32], reserved3[96];
    uint16_t isvprodid, isvsvn;
    uint8_t reserved4[60], data[64], keyid[32], mac[16];
};

struct targetinfo {
    uint8_t mrenclave[32];
    struct attributes attributes;
};

struct keyrequest {
    uint16_t name, policy, isvsvn, reserved;
    uint8_t cpusvn[16];
    struct attributes attribute_mask;
    uint8_t keyid[32];
    uint32_t miscmask;
};

#define CHECK_OFFSET(type, field, offset)                                                          \
    static_assert(offsetof(struct type, field) == (offset), #field)
CHECK_OFFSET(tcs, cssa, TCS_CSSA);
CHECK_OFFSET(tcs, aep, TCS_AEP);
CHECK_OFFSET(tcs, eenter, TCS_EENTER);
CHECK_OFFSET(tcs, eresume, TCS_ERESUME);
CHECK_OFFSET(tcs, entry, TCS_ENTRY);
CHECK_OFFSET(tcs, entry_fs, TCS_ENTRY_FS);
CHECK_OFFSET(tcs, ssa, TCS_SSA);
CHECK_OFFSET(tcs, frame_size, TCS_FRAME_SIZE);
CHECK_OFFSET(tcs, host_fs, TCS_HOST_FS);
CHECK_OFFSET(tcs, host_gs, TCS_HOST_GS);
CHECK_OFFSET(tcs, host_return, TCS_HOST_RETURN);
CHECK_OFFSET(tcs, aex_cause, TCS_SCRATCH_END);
CHECK_OFFSET(gprsgx, rflags, GPR_RFLAGS);
CHECK_OFFSET(gprsgx, rip, GPR_RIP);
CHECK_OFFSET(gprsgx, fsbase, GPR_FSBASE);
CHECK_OFFSET(gprsgx, gsbase, GPR_GSBASE);
CHECK_OFFSET(sigstruct, enclave_hash, 960);
CHECK_OFFSET(sigstruct, isvprodid, 1024);
static_assert(sizeof(struct gprsgx) == GPR_SIZE, "GPRSGX");
static_assert(sizeof(struct report) == 432, "REPORT");

#endif
