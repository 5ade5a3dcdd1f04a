/* Gives each of N workers one of N jobs at the least total cost, by the Hungarian method. The
 * parameter is N.
 *
 * Each worker and each job has a price, and the *slack* of a pair is its cost less both prices. If
 * no slack is negative, no assignment can cost less than the sum of all prices. So one in which
 * every pair has no slack is the cheapest, and that is the check. */
#include <limits.h>
#include <stdlib.h>

#include "state.h"

#define MOST_WORKERS 2000
#define COSTS 60000
#define NONE (-1)

struct worker {
    long price;
    int job;
};

struct job {
    long price;
    int worker;
    /* These belong to the search for one more pair. */
    bool reached;
    long least_slack;
    int nearest_worker;
};

struct problem {
    int order;
    uint16_t *costs; /* a row for each worker */
    struct worker *workers;
    struct job *jobs;
};

static void *prepare_problem(long order)
{
    sgxprof_require(order > 0 && order <= MOST_WORKERS, "the order is from 1 to 2000");
    struct problem *problem = sgxprof_allocate(1, sizeof(*problem));
    problem->order = order;
    problem->costs = sgxprof_allocate(order * order, sizeof(*problem->costs));
    problem->workers = sgxprof_allocate(order, sizeof(struct worker));
    problem->jobs = sgxprof_allocate(order, sizeof(struct job));
    uint64_t seed = 0;
    for (long i = 0; i < order * order; i++)
        problem->costs[i] = sgxprof_random(&seed, COSTS);
    return problem;
}

static long slack(const struct problem *problem, int worker, int job)
{
    long cost = problem->costs[worker * problem->order + job];
    return cost - problem->workers[worker].price - problem->jobs[job].price;
}

/* Adds a worker to the search, and returns the job not yet reached that has the least slack. */
static int nearest_job(struct problem *problem, int worker)
{
    struct job *jobs = problem->jobs;
    int nearest = NONE;
    for (int job = 0; job < problem->order; job++) {
        if (jobs[job].reached)
            continue;
        if (slack(problem, worker, job) < jobs[job].least_slack) {
            jobs[job].least_slack = slack(problem, worker, job);
            jobs[job].nearest_worker = worker;
        }
        if (nearest == NONE || jobs[job].least_slack < jobs[nearest].least_slack)
            nearest = job;
    }
    return nearest;
}

/* Takes `amount` from the slack between the search's workers and the jobs that it has not reached. */
static void change_prices(struct problem *problem, int new_worker, long amount)
{
    problem->workers[new_worker].price += amount;
    for (int i = 0; i < problem->order; i++) {
        struct job *job = &problem->jobs[i];
        if (job->reached) {
            job->price -= amount;
            problem->workers[job->worker].price += amount;
        } else {
            job->least_slack -= amount;
        }
    }
}

/* Searches along pairs without slack until a job is free, and moves each worker on that path. */
static void assign(struct problem *problem, int new_worker)
{
    struct job *jobs = problem->jobs;
    for (int job = 0; job < problem->order; job++) {
        jobs[job].reached = false;
        jobs[job].least_slack = LONG_MAX;
    }
    int job = NONE;
    for (int worker = new_worker; worker != NONE; worker = jobs[job].worker) {
        job = nearest_job(problem, worker);
        change_prices(problem, new_worker, jobs[job].least_slack);
        jobs[job].reached = true;
    }
    while (job != NONE) {
        int worker = jobs[job].nearest_worker;
        int former_job = problem->workers[worker].job;
        problem->workers[worker].job = job;
        jobs[job].worker = worker;
        job = former_job;
    }
}

static long run_assignment(void *opaque)
{
    struct problem *problem = opaque;
    for (int i = 0; i < problem->order; i++) {
        problem->workers[i] = (struct worker){.job = NONE};
        problem->jobs[i] = (struct job){.worker = NONE};
    }
    for (int worker = 0; worker < problem->order; worker++)
        assign(problem, worker);
    return 1;
}

static void check_assignment(void *opaque)
{
    struct problem *problem = opaque;
    for (int worker = 0; worker < problem->order; worker++) {
        int own_job = problem->workers[worker].job;
        sgxprof_require(own_job != NONE && problem->jobs[own_job].worker == worker,
                        "each worker has a job of its own");
        bool is_cheapest = slack(problem, worker, own_job) == 0;
        for (int job = 0; job < problem->order; job++)
            is_cheapest &= slack(problem, worker, job) >= 0;
        sgxprof_require(is_cheapest, "no assignment is cheaper");
    }
    free(problem->costs);
    free(problem->workers);
    free(problem->jobs);
    free(problem);
}

SGXPROF_KERNEL(assignment, .prepare = prepare_problem, .run = run_assignment,
               .clean_up = check_assignment)
