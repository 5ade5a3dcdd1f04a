/* A job runner that forks for each job. Under SGX each child is a whole new enclave.
 * usage: forking [JOBS] [fixed]    "fixed" runs the jobs in the same process. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int count_divisors(long number)
{
    int count = 0;
    for (long divisor = 1; divisor <= number; divisor++)
        count += number % divisor == 0;
    return count % 100;
}

__attribute__((noinline)) static int run_isolated(long job)
{
    int status;
    pid_t child = fork();
    if (child == 0)
        _exit(count_divisors(job));
    if (child < 0 || waitpid(child, &status, 0) < 0) {
        perror("fork");
        exit(1);
    }
    return WEXITSTATUS(status);
}

int main(int argc, char **argv)
{
    long jobs = argc > 1 ? atol(argv[1]) : 8, total = 0;
    for (long job = 500000; job < 500000 + jobs; job++)
        total += argc > 2 ? count_divisors(job) : run_isolated(job);
    printf("%ld jobs, %ld divisors\n", jobs, total);
    return 0;
}
