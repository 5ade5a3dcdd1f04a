/* Help with the frames of interpreters and of JIT compilers, and with Go's, which CFI does not
 * cover.
 *
 * Whoever helps also names those frames. In a stack they have SGXPROF_NAMED set in their ids. */
#pragma once

#include "cfi.h"

#define SGXPROF_NAMED (UINT32_C(1) << 31)

/* These bits say what help a module needs. */
enum sgxprof_help {
    SGXPROF_HELP_RULES = 1,   /* it has unwind tables of its own */
    SGXPROF_HELP_STEPS = 2,   /* it generates code */
    SGXPROF_HELP_SPLICES = 4, /* it interprets, with frames that are not on the stack */
};

/* A frame of such an interpreter's own code. */
struct sgxprof_host_frame {
    uint64_t index, address, sp, callers_sp;
};

struct sgxprof_stack;

struct sgxprof_languages {
    /* Returns the help that a module needs. It is called once for each. */
    unsigned (*recognise)(struct sgxprof_languages *self, const struct sgxprof_module *module);
    /* Returns how to step out of an address, or NULL to leave that to CFI. It is called once for
     * each. */
    struct sgxprof_frame *(*rule)(struct sgxprof_languages *self,
                                  const struct sgxprof_module *module, uint64_t address);
    /* The rest is called only while the thread is held. */
    void (*attach)(struct sgxprof_languages *self, uint32_t pid,
                   const struct sgxprof_module *module, uint64_t base);
    /* Steps out of code without CFI, and adds its frames to `stack`. On failure nothing is changed.
     */
    bool (*step)(struct sgxprof_languages *self, uint32_t pid, bool is_return, uint64_t *registers,
                 struct sgxprof_stack *stack);
    /* Puts an interpreter's frames into a finished stack, among the `frames` of its own code. */
    void (*splice)(struct sgxprof_languages *self, uint32_t pid,
                   const struct sgxprof_host_frame *frames, size_t count,
                   struct sgxprof_stack *stack);
};
