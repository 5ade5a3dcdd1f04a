/* What a distribution's libmbedcrypto.a asks of glibc and the CPU, and an enclave of Intel's SDK
 * lacks. The library was built against glibc's headers, so this file includes none of the SDK's. */
#include "harness.h"

/* The linker sends the library's question about AES-NI here. Its own answer comes from CPUID, which
 * is illegal in an enclave. Every CPU with SGX has AES-NI and the carry-less multiplication. */
int __wrap_mbedtls_aesni_has_support(unsigned int feature)
{
    (void)feature;
    return 1;
}

/* The first word of one of glibc's mutexes serves as a spin lock. No thread waits long for it,
 * since each has its own keys. */
int pthread_mutex_init(int *mutex, const void *attributes)
{
    (void)attributes;
    *mutex = 0;
    return 0;
}

int pthread_mutex_destroy(int *mutex)
{
    (void)mutex;
    return 0;
}

int pthread_mutex_lock(int *mutex)
{
    while (__atomic_exchange_n(mutex, 1, __ATOMIC_ACQUIRE))
        __builtin_ia32_pause();
    return 0;
}

int pthread_mutex_unlock(int *mutex)
{
    __atomic_store_n(mutex, 0, __ATOMIC_RELEASE);
    return 0;
}

/* Version 3 wipes its secrets with this, or with the second form if it was built fortified. */
void explicit_bzero(void *memory, __SIZE_TYPE__ size) { __builtin_memset(memory, 0, size); }

void __explicit_bzero_chk(void *memory, __SIZE_TYPE__ size, __SIZE_TYPE__ room)
{
    sgxprof_require(size <= room, "a wipe stays within its buffer");
    explicit_bzero(memory, size);
}

/* Only the library's self-tests, and its functions for files, time and the system's entropy, call
 * the following. No kernel uses those, so a call fails the case. */
#define ABSENT(name)                                                                               \
    void absent_##name(void) __asm__(#name);                                                       \
    void absent_##name(void) { sgxprof_require(false, "an enclave has no " #name); }

ABSENT(__printf_chk)
ABSENT(clock_gettime)
ABSENT(fclose)
ABSENT(ferror)
ABSENT(fgets)
ABSENT(fopen)
ABSENT(fopen64)
ABSENT(fread)
ABSENT(fseek)
ABSENT(ftell)
ABSENT(fwrite)
ABSENT(gmtime_r)
ABSENT(printf)
ABSENT(putchar)
ABSENT(puts)
ABSENT(rand)
ABSENT(remove)
ABSENT(rename)
ABSENT(setbuf)
ABSENT(syscall)
ABSENT(time)
