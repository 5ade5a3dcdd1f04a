/*
 * The kernel's function for entering an enclave, as its header asm/sgx.h describes it:
 *
 *     int enter(rdi, rsi, rdx, unsigned leaf, r8, r9, struct sgx_enclave_run *run)
 *
 * Five registers pass through, in both directions. After each exit or exception it calls the
 * runtime's handler, if there is one. That returns the next leaf, or the function's result.
 * The enclave may move RSP, so only RBP leads to the frame.
 */
#define RUN_ARGUMENT 16
#define RUN_TCS 0
#define RUN_LEAF 8
#define RUN_VECTOR 12
#define RUN_ERROR_CODE 14
#define RUN_ADDRESS 16
#define RUN_HANDLER 24

#define EENTER 2
#define ERESUME 3
#define EEXIT 4
#define EINVAL 22

    .text
    .irp name, __vdso_sgx_enter_enclave, vdso_aep, vdso_exception
    .globl \name
    .hidden \name
    .endr

    .type __vdso_sgx_enter_enclave, @function
__vdso_sgx_enter_enclave:
    .cfi_startproc
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    push %rbx
    .cfi_offset %rbx, -24
    mov %ecx, %eax

.Lrun_leaf:
    mov RUN_ARGUMENT(%rbp), %rbx
    mov RUN_TCS(%rbx), %rbx
    lea vdso_aep(%rip), %rcx
    cmp $EENTER, %eax
    je .Lenter
    cmp $ERESUME, %eax
    je vdso_aep
    mov $-EINVAL, %eax
    jmp .Lreturn

vdso_aep:
    jmp eresume

.Lenter:
    call eenter
    mov RUN_ARGUMENT(%rbp), %r10
    movl $EEXIT, RUN_LEAF(%r10)
    jmp .Lcall_handler

/* Reached from vdso_take_exception(). */
vdso_exception:
    mov RUN_ARGUMENT(%rbp), %r10
    mov %eax, RUN_LEAF(%r10)
    mov %di, RUN_VECTOR(%r10)
    mov %si, RUN_ERROR_CODE(%r10)
    mov %rdx, RUN_ADDRESS(%r10)

.Lcall_handler:
    mov RUN_HANDLER(%r10), %rax
    test %rax, %rax
    jz .Lreturn
    mov %rsp, %rbx
    mov %rsp, %rcx
    and $-16, %rsp
    sub $8, %rsp
    push %r10
    cld
    call *%rax
    mov %rbx, %rsp
    test %eax, %eax
    jg .Lrun_leaf

.Lreturn:
    mov -8(%rbp), %rbx
    leave
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc
    .size __vdso_sgx_enter_enclave, . - __vdso_sgx_enter_enclave

    .section .note.GNU-stack, "", @progbits
