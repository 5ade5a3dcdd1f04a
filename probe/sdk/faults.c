/* Tells the page faults that a thread has inside an enclave from those that it has on the host.
 *
 * The kernel keeps one count for both, and reading it takes a system call, which is too slow for
 * each crossing of a thread that makes many. So such a thread reads it only now and then, unless it
 * is having faults. */
#include <sys/resource.h>

#include "sdk.h"

/* A thread earns a reading in this time, of which that takes about half a percent. */
#define EARNING_NS 50000
#define MOST_SAVED_READINGS 64
/* A thread reads at each crossing for this long after it has found a fault. */
#define WATCHFUL_NS 1000000
/* Entering the kernel and mapping a page takes at least this long. */
#define QUICKEST_FAULT_NS 250

static __thread __attribute__((tls_model("initial-exec"))) struct {
    struct hardware_events *inside; /* These are of the enclave that the thread is in, if any. */
    struct hardware_events *latest; /* These are of the one that it entered last. */
    uint64_t crossed_ns;
    uint64_t faults, read_ns; /* The last reading gave this count, at this time. */
    uint64_t spent_until_ns;  /* What it had earned by this time has been spent. */
    uint64_t watchful_until_ns;
} thread;

uint64_t faults_of_thread(void)
{
    struct rusage usage = {0};
    SYS(SYS_getrusage, RUSAGE_THREAD, &usage);
    return usage.ru_minflt + usage.ru_majflt;
}

/* The faults happened where the thread has been since its last crossing, except for as many as
 * there was time for between the last reading and that crossing. */
static void place(uint64_t faults)
{
    uint64_t unplaced = MIN(faults, (thread.crossed_ns - thread.read_ns) / QUICKEST_FAULT_NS);
    if (thread.inside)
        ADD(thread.inside->faults, faults - unplaced);
    if (thread.latest && unplaced)
        ADD(thread.latest->unplaced_faults, unplaced);
}

static bool spend_reading(uint64_t time_ns)
{
    if (time_ns - thread.spent_until_ns < EARNING_NS)
        return false;
    uint64_t saved_ns = MIN(time_ns - thread.spent_until_ns, MOST_SAVED_READINGS * EARNING_NS);
    thread.spent_until_ns = time_ns - saved_ns + EARNING_NS;
    return true;
}

void faults_cross(struct hardware_events *into)
{
    uint64_t time_ns = now_ns();
    if (time_ns < thread.watchful_until_ns || spend_reading(time_ns)) {
        uint64_t faults = faults_of_thread();
        if (faults > thread.faults) { /* The count starts again in a forked process. */
            place(faults - thread.faults);
            thread.watchful_until_ns = time_ns + WATCHFUL_NS;
        }
        thread.faults = faults;
        thread.read_ns = time_ns;
    }
    thread.crossed_ns = time_ns;
    thread.inside = into;
    if (into)
        thread.latest = into;
}
