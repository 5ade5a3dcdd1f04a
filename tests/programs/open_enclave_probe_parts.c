/* The parts of Open Enclave's probe that need no runtime.
 * usage: open_enclave_probe_parts hook | refuse | symbols FILE */
#include <assert.h>
#include <stdio.h>
#include <unistd.h>

#include "open_enclave/open_enclave.h"

typedef long sum(long, long, long, long, long, long, long);
sum with_frame, with_branch;

/* Both return the sum of their first and seventh arguments. The second begins with a jump. */
__asm__(".text; .globl with_frame, with_branch;"
        "with_frame: endbr64; push %rbp; mov %rsp, %rbp; mov 16(%rbp), %rax; add %rdi, %rax;"
        "pop %rbp; ret;"
        "with_branch: test %rdi, %rdi; jz 1f; 1: jmp with_frame; .fill 16, 1, 0xcc");

static struct hook hooks[3];

static long doubled(long a, long b, long c, long d, long e, long f, long g)
{
    return 2 * ((sum *)hooks[0].original)(a, b, c, d, e, f, g);
}

static void hook_one(void)
{
    hooks[0] = (struct hook){.function = (uint8_t *)with_frame, .stand_in = doubled};
    assert(hooks_install(hooks, 3, hooks_map_stubs(with_frame)) == PROBE_NO_TROUBLE);
    assert(with_frame(1, 0, 0, 0, 0, 0, 20) == 42);
}

static void refuse_both(void)
{
    static const uint8_t breakpoint[16] = {0xcc}, relative[16] = {0x55, 0x48, 0x89, 0x05};
    assert(!hooks_movable_bytes(breakpoint) && !hooks_movable_bytes(relative));
    hooks[0] = (struct hook){.function = (uint8_t *)with_frame, .stand_in = doubled};
    hooks[1] = (struct hook){.function = (uint8_t *)with_branch, .stand_in = doubled};
    assert(hooks_install(hooks, 3, hooks_map_stubs(with_frame)) == PROBE_UNKNOWN_LAYOUT);
    assert(with_branch(1, 0, 0, 0, 0, 0, 20) == 21);
}

/* The file is a copy of this program. It is cut shorter and shorter, and its table is then lost. */
static int read_symbols(struct dl_phdr_info *program, size_t size, void *path)
{
    (void)size;
    struct symbol_table table;
    assert(symbol_table_init(program, path, &table));
    assert(symbol_table_find(&table, "with_frame") == with_frame);
    assert(!symbol_table_find(&table, "with_") && !symbol_table_find(&table, "truncate"));
    size_t size_bytes = table.mapping_bytes;
    symbol_table_deinit(&table);
    while (size_bytes) {
        size_bytes = size_bytes * 9 / 10;
        assert(!truncate(path, size_bytes) && !symbol_table_init(program, path, &table));
    }
    assert(!symbol_table_init(program, "/bin/sh", &table));
    return 1;
}

int main(int argc, char **argv)
{
    if (argc == 3)
        dl_iterate_phdr(read_symbols, argv[2]);
    else if (!strcmp(argv[1], "hook"))
        hook_one();
    else
        refuse_both();
    puts("as expected");
    return 0;
}
