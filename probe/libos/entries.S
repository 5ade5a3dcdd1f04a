/* The helper's entry points, to which patched_libos.py redirects the LibOS's calls.
 *
 * The patched LibOS has no unwind information for the helper, so sgxprof steps out of it by the
 * frame pointer. ocall_from makes that one step lead to the LibOS, with all of its registers. */

/* Saves a `struct call`, and passes it to the C function on_NAME. */
.macro entry name
    .globl sgxprof_\name
    .type sgxprof_\name, @function
    .hidden on_\name
sgxprof_\name:
    push %rbp
    mov %rsp, %rbp
    .irp register, rbx, r12, r13, r14, r15, rax, r9, r8, rcx, rdx, rsi, rdi
    push %\register
    .endr
    mov %rsp, %rdi
    and $-16, %rsp
    call on_\name
    leave
    ret
.endm

    .text
    entry map_in_range
    entry map_fixed
    entry unmap
    entry pal_allocate
    entry sched_yield
    entry madvise
    entry process_exit

    .globl ocall_from
    .hidden ocall_from
    .type ocall_from, @function
ocall_from:
    .irp register, rbp, rbx, r12, r13, r14, r15, rax
    push %\register
    .endr
    mov 56(%rdi), %r15
    mov 64(%rdi), %r14
    mov 72(%rdi), %r13
    mov 80(%rdi), %r12
    mov 88(%rdi), %rbx
    lea 96(%rdi), %rbp
    mov %rsi, %rdi
    mov %rdx, %rsi
    call *%rcx
    .irp register, rcx, r15, r14, r13, r12, rbx, rbp
    pop %\register
    .endr
    ret

/* This is `struct links`. The exported name is for patched_libos.py. */
    .data
    .balign 8
    .globl sgxprof_links, links
    .hidden links
    .type sgxprof_links, @object
sgxprof_links:
links:
    .zero 14 * 8
    .size sgxprof_links, . - sgxprof_links

    .section .note.GNU-stack, "", @progbits
