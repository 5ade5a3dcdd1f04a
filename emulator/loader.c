/* Recognises Gramine's SGX loader and patches it, in memory, to talk to the emulator. */
#include <errno.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <x86intrin.h>

#include "ioctls.h"
#include "softsgx.h"

#define JUMP_SIZE 12

static const char *pal_path;
static bool is_child;
static struct enclave *enclave;
static long device_fd = -1, memory_fd = -1;
static int (*loader_debug_map_add)(const char *path, uint64_t bias);

/* The first mapping reserves the address range. Later ones repeat what the driver has set up. */
static long device_mmap(uint64_t address, size_t size)
{
    if (enclave->secs.size)
        return enclave_at(address) ? (long)address : -EINVAL;
    return driver_reserve(enclave, address, size, MAP_FIXED_NOREPLACE);
}

static long device_ioctl(unsigned request, void *argument)
{
    long result = driver_ioctl(enclave, request, argument);
    if (request == SGX_IOC_ENCLAVE_INIT && result == 0)
        illegal_mark_pal(pal_path, enclave->entry, is_child);
    return result;
}

static bool is_production_enclave(void)
{
    return enclave->secs.size && !(enclave->secs.attributes.flags & ATTR_DEBUG);
}

/* Makes SYSCALL inside the enclave raise SIGSYS, and starts this thread's timer interrupt. */
static void start_thread(void)
{
    uint64_t end = enclave->secs.base + enclave->secs.size;
    if (sys(prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, end, INT64_MAX - end, 0) < 0)
        fatal("this kernel lacks syscall user dispatch (Linux 5.11)");
    ticks_start();
}

/* Replaces do_syscall(), through which the loader makes all the calls that concern us. */
static long syscall_hook(long nr, long a, long b, long c, long d, long e, long f)
{
    switch (nr) {
    case SYS_open:
        if (!strcmp((const char *)a, "/dev/sgx_enclave"))
            return device_fd = sys(open, "/dev/null", b);
        if (!strcmp((const char *)a, "/proc/self/mem"))
            return memory_fd = sys(open, a, b, c);
        break;
    case SYS_close:
        if ((int)a == memory_fd)
            memory_fd = -1;
        break;
    case SYS_pread64:
        if (memory_fd >= 0 && (int)a == memory_fd)
            return debug_access_read(enclave->description, a, (void *)b, c, d);
        break;
    case SYS_pwrite64:
        /* The driver refuses, and the kernel reports a transfer of no bytes as EIO. */
        if (memory_fd >= 0 && (int)a == memory_fd && is_production_enclave() && enclave_at(d))
            return -EIO;
        break;
    case SYS_mmap:
        if (!(d & MAP_ANONYMOUS) && (int)e == device_fd)
            return device_mmap(a, b);
        break;
    case SYS_ioctl:
        if ((int)a == device_fd)
            return device_ioctl(b, (void *)c);
        break;
    case SYS_rt_sigaction: return signals_sigaction(a, (const void *)b, (void *)c);
    case SYS_sigaltstack:
        /* A thread has a signal stack for as long as it may enter the enclave. */
        if (a && ((const stack_t *)a)->ss_flags & SS_DISABLE)
            ticks_stop();
        else if (a)
            start_thread();
        break;
    case SYS_execve: return environment_execve((const char *)a, (char **)b, (char **)c);
    case SYS_exit_group:
        memory_tear_down(enclave);
        ledger_write();
        break;
    }
    return raw_syscall(nr, a, b, c, d, e, f);
}

/* A debug build tells the loader about each ELF file that it maps into the enclave. */
static int debug_map_add_hook(const char *path, uint64_t bias)
{
    illegal_mark_enclave(path, bias);
    return loader_debug_map_add(path, bias);
}

static void write_jump(uint8_t *at, const void *target)
{
    memcpy(at, "\x48\xb8", 2); /* movabs $target, %rax */
    memcpy(at + 2, &target, 8);
    memcpy(at + 10, "\xff\xe0", 2); /* jmp *%rax */
}

static void redirect_calls(uint8_t *code, size_t size, const uint8_t *from, const uint8_t *to)
{
    for (uint8_t *next = code + 5; next <= code + size; next++) {
        int32_t distance;
        memcpy(&distance, next - 4, 4);
        if ((next[-5] == 0xe8 || next[-5] == 0xe9) && distance == from - next) {
            distance = to - next;
            memcpy(next - 4, &distance, 4);
        }
    }
}

/* ENCLU has three bytes: enough for an indirect call or jump through the TCS, which is in RBX. */
static uint8_t *replace_enclu(uint8_t *function, const uint8_t replacement[3])
{
    uint8_t *site = memmem(function, 128, ENCLU, ENCLU_BYTES);
    if (!site)
        fatal("unsupported version of Gramine: ENCLU is not where it should be");
    return memcpy(site, replacement, 3);
}

static uint8_t *require(const struct elf *elf, uint64_t bias, const char *name)
{
    uint64_t address = elf_symbol(elf, name);
    if (!address)
        fatal("unsupported version of Gramine: the loader lacks a symbol");
    return (uint8_t *)(bias + address);
}

static void patch(const struct elf *elf)
{
    uint64_t bias = getauxval(AT_ENTRY) - ((const Elf64_Ehdr *)elf->image)->e_entry;
    const Elf64_Shdr *text = elf_section(elf, ".text");
    uint64_t start = bias + text->sh_addr, first_page = start & -PAGE;
    size_t span = start + text->sh_size - first_page;
    if (sys(mprotect, first_page, span, PROT_READ | PROT_WRITE | PROT_EXEC) < 0)
        fatal("cannot make the loader's code writable");

    illegal_mark_loader(elf, bias);
    replace_enclu(require(elf, bias, "sgx_ecall"), (uint8_t[]){0xff, 0x53, TCS_EENTER});
    eresume_site = (uint64_t)replace_enclu(require(elf, bias, "eresume_pointer"),
                                           (uint8_t[]){0xff, 0x63, TCS_ERESUME});

    uint8_t *do_syscall = require(elf, bias, "do_syscall");
    write_jump(do_syscall, syscall_hook);

    /* The rest of do_syscall() is now unused, and close enough for a direct call to reach. */
    uint64_t debug_map_add = elf_symbol(elf, "debug_map_add");
    if (debug_map_add) {
        loader_debug_map_add = (void *)(bias + debug_map_add);
        write_jump(do_syscall + JUMP_SIZE, debug_map_add_hook);
        redirect_calls((uint8_t *)start, text->sh_size, (uint8_t *)loader_debug_map_add,
                       do_syscall + JUMP_SIZE);
    }
    sys(mprotect, first_page, span, PROT_READ | PROT_EXEC);
}

/* Checked first so that other programs see no system call from us. */
static bool has_loader_arguments(int argc, char **argv)
{
    return argc >= 4 && strstr(argv[1], "libpal") &&
           (!strcmp(argv[2], "init") || !strcmp(argv[2], "child"));
}

__attribute__((constructor)) static void start(int argc, char **argv, char **envp)
{
    struct elf elf;
    if (!has_loader_arguments(argc, argv) || !elf_open(&elf, "/proc/self/exe"))
        return;
    if (elf_symbol(&elf, "sgx_ecall")) {
        knobs_init();
        cpu_disable_store_bypass();
        signals_init();
        ledger_init();
        uint64_t start = __rdtsc();
        pal_path = argv[1];
        is_child = !strcmp(argv[2], "child");
        environment_hide_emulator(envp);
        debug_access_publish();
        enclave = enclave_create();
        enclave->description->is_only = true;
        patch(&elf);
        ledger_charge(OVERHEAD, 0, start);
    }
    elf_close(&elf);
}
