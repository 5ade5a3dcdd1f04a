/* app HEAP_KIB FIRST_STACK_KIB SECOND_STACK_KIB [killed] */
#include <pthread.h>
#include <sgx_urts.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "deep_u.h"

static sgx_enclave_id_t enclave;
static pthread_barrier_t both_inside;

/* While both threads are inside, neither can be given the other's stack. */
void meet(void) { pthread_barrier_wait(&both_inside); }

static void *second_thread(void *kib)
{
    if (skip_over(enclave, atol(kib) << 10))
        abort();
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    if (argc < 4 || sgx_create_enclave("enclave.signed.so", 1, NULL, NULL, &enclave, NULL))
        return 1;
    pthread_barrier_init(&both_inside, NULL, 2);
    pthread_create(&thread, NULL, second_thread, argv[3]);
    if (descend(enclave, atol(argv[2]) << 10))
        return 1;
    pthread_join(thread, NULL);
    hold_memory(enclave, atol(argv[1]) << 10);
    if (argc > 4) {
        sleep(2);
        _exit(0); /* As when it is killed, nothing announces the end. */
    }
    return sgx_destroy_enclave(enclave);
}
