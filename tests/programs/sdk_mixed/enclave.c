#include <sgx_thread.h>
#include <stdlib.h>

#include "mixed_t.h"

static sgx_thread_mutex_t mutex = SGX_THREAD_MUTEX_INITIALIZER;
static void *volatile held;

void nothing(void) {}
void inner(void) {}
void quick_in(void) {}
void hold_memory(size_t bytes) { held = malloc(bytes); }
void linger(void) { doze(); }

void outer(int times)
{
    while (times--)
        come_back();
}

void call_out(int times)
{
    while (times--)
        quick_out();
}

__attribute__((noinline)) static void update_shared(void)
{
    sgx_thread_mutex_lock(&mutex);
    doze();
    sgx_thread_mutex_unlock(&mutex);
    held = NULL;
}

void contend(int times)
{
    while (times--)
        update_shared();
}

__attribute__((noinline)) static void often(void)
{
    note();
    held = often;
}

__attribute__((noinline)) static void seldom(void)
{
    note();
    held = seldom;
}

/* Each turn works for some microseconds and makes an OCALL, all while it owns the mutex. */
void share(int times)
{
    while (times--) {
        sgx_thread_mutex_lock(&mutex);
        for (volatile int round = 0; round < 5000; round++)
            continue;
        if (times % 16)
            often();
        else
            seldom();
        sgx_thread_mutex_unlock(&mutex);
    }
}
