/* usage: app ENCLAVE debug|production WORK [AMOUNT [TIMES]]
 *
 * It prints the seconds that the work took, without the creation of the enclave. */
#include <pthread.h>
#include <sgx_urts.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "planted_u.h"

#define PAGE_BYTES 4096
#define MIB (1L << 20)
#define MOST_THREADS 16

static sgx_enclave_id_t enclave;
static long amount, times;

static void require(int condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "%s failed\n", what);
        exit(1);
    }
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static char *fresh_pages(size_t size)
{
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(bytes != MAP_FAILED, "mmap");
    madvise(bytes, size, MADV_NOHUGEPAGE);
    return bytes;
}

/* The runtime refuses a thread when another has just taken the TCS that it added for it. */
static void *join_meeting(void *unused)
{
    sgx_status_t status;
    while ((status = meet(enclave, amount)) == SGX_ERROR_OUT_OF_TCS)
        usleep(1000);
    require(!status, "meet");
    return unused;
}

static void gather_threads(void)
{
    pthread_t threads[MOST_THREADS];
    require(amount <= MOST_THREADS, "the number of threads");
    for (long i = 0; i < amount; i++)
        require(!pthread_create(&threads[i], NULL, join_meeting, NULL), "pthread_create");
    for (long i = 0; i < amount; i++)
        pthread_join(threads[i], NULL);
}

/* The host touches a fresh page of its own between each two short ECALLs. */
static void fault_between_calls(void)
{
    long sum = 0;
    volatile char *bytes = fresh_pages(amount * MIB);
    for (long offset = 0; offset < amount * MIB; offset += PAGE_BYTES) {
        bytes[offset] = 1;
        require(!add_one(enclave, &sum, sum), "add_one");
    }
}

static void work(const char *name)
{
    uint64_t sum = 0;
    long number = 0;
    int is_done = 0;
    if (!strcmp(name, "compute")) {
        require(!compute(enclave, &sum, amount), name);
    } else if (!strcmp(name, "calls")) {
        while (number < amount)
            require(!add_one(enclave, &number, number), name);
    } else if (!strcmp(name, "cpuid") || !strcmp(name, "rdtsc")) {
        require(!ask_cpu(enclave, &is_done, amount, !strcmp(name, "rdtsc")) && is_done, name);
    } else if (!strcmp(name, "grow") || !strcmp(name, "regrow")) {
        for (long i = 0; i < times; i++)
            require(!build_table(enclave, &is_done, amount, name[0] == 'r') && is_done, name);
    } else if (!strcmp(name, "scan")) {
        require(!scan_table(enclave, &sum, amount, times) && sum, name);
    } else if (!strcmp(name, "descend")) {
        require(!descend(enclave, &number, amount) && number == amount, name);
    } else if (!strcmp(name, "threads")) {
        gather_threads();
    } else if (!strcmp(name, "host_faults")) {
        fault_between_calls();
    } else if (!strcmp(name, "host_buffer")) {
        require(!fill_hosts_buffer(enclave, fresh_pages(amount * MIB), amount * MIB), name);
    } else if (!strcmp(name, "until_eof")) {
        puts("ready");
        fflush(stdout);
        require(getchar() == EOF, name);
    } else {
        require(0, "the choice of work");
    }
}

int main(int argc, char **argv)
{
    require(argc > 3, "reading the arguments");
    amount = argc > 4 ? atol(argv[4]) : 0;
    times = argc > 5 ? atol(argv[5]) : 1;
    int is_debug = !strcmp(argv[2], "debug");
    require(!sgx_create_enclave(argv[1], is_debug, NULL, NULL, &enclave, NULL), "the creation");
    double start_s = now_s();
    work(argv[3]);
    printf("%.6f\n", now_s() - start_s);
    return sgx_destroy_enclave(enclave);
}
