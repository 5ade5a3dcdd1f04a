/*
 * Tells a host program's ECALLs and OCALLs from its runtime's own transitions, for the ledger.
 * Both runtimes say in RDI why they enter or leave. Hardware knows nothing of this.
 */
#include "softsgx.h"

/* The SDK passes the call's index in the EDL, or one of these negative numbers. */
enum { SDK_ECALL_RETURNS = -1, SDK_OCALL_RETURNS = -2 };

/* Open Enclave passes one of these codes in the top 16 bits, and a function in the next 16. */
enum { OE_ECALL = 1, OE_ECALL_RETURNS, OE_OCALL, OE_OCALL_RETURNS };
enum { OE_CALL_ENCLAVE_FUNCTION = 2, OE_CALL_HOST_FUNCTION = 0x8000 };

static uint16_t oe_code(uint64_t rdi) { return rdi >> 48; }

static uint16_t oe_function(uint64_t rdi) { return rdi >> 32; }

enum cause calls_cause_of_entry(uint64_t rdi)
{
    if (oe_code(rdi) == OE_ECALL)
        return oe_function(rdi) == OE_CALL_ENCLAVE_FUNCTION ? ECALL : RUNTIME_ECALL;
    if (oe_code(rdi) == OE_OCALL_RETURNS || (int)rdi == SDK_OCALL_RETURNS)
        return CAUSES;
    return (int)rdi >= 0 ? ECALL : RUNTIME_ECALL;
}

enum cause calls_cause_of_exit(uint64_t rdi)
{
    if (oe_code(rdi) == OE_OCALL)
        return oe_function(rdi) == OE_CALL_HOST_FUNCTION ? OCALL : RUNTIME_OCALL;
    if (oe_code(rdi) == OE_ECALL_RETURNS || (int)rdi == SDK_ECALL_RETURNS)
        return CAUSES;
    return (int)rdi >= 0 ? OCALL : EDMM_OCALL;
}
