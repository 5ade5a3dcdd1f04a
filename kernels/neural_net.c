/* Teaches a small network by back-propagation to give the ASCII code of each of 26 letters, whose
 * pictures are 5 by 7 random pixels. It takes no parameter.
 *
 * There are two checks. A step of learning must follow the slope of the loss, as finite differences
 * measure it, and the trained network must name every letter. */
#include <math.h>
#include <stdlib.h>

#include "state.h"

#define LETTERS 26
#define PIXELS 35
#define HIDDEN 8
#define OUTPUTS 8
/* The number of passes is fixed, so that C libraries whose exp rounds otherwise do the same work. */
#define PASSES 300
#define LEARNING_RATE 0.2
#define NUDGE 1e-5
#define SLOPE_TOLERANCE 1e-6

/* The last weight of each neuron is its bias. */
struct network {
    double hidden[HIDDEN][PIXELS + 1];
    double output[OUTPUTS][HIDDEN + 1];
};

struct activations {
    double hidden[HIDDEN], output[OUTPUTS];
};

struct lesson {
    double pictures[LETTERS][PIXELS];
    struct network untrained, trained;
};

static int wanted_bit(int letter, int bit) { return ('A' + letter) >> bit & 1; }

static double fire(const double *weights, const double *inputs, int count)
{
    double sum = weights[count];
    for (int i = 0; i < count; i++)
        sum += weights[i] * inputs[i];
    return 1 / (1 + exp(-sum));
}

static struct activations look_at(const struct network *network, const double *picture)
{
    struct activations seen;
    for (int i = 0; i < HIDDEN; i++)
        seen.hidden[i] = fire(network->hidden[i], picture, PIXELS);
    for (int i = 0; i < OUTPUTS; i++)
        seen.output[i] = fire(network->output[i], seen.hidden, HIDDEN);
    return seen;
}

static void adjust(double *weights, const double *inputs, int count, double error)
{
    for (int i = 0; i < count; i++)
        weights[i] -= LEARNING_RATE * error * inputs[i];
    weights[count] -= LEARNING_RATE * error;
}

/* Takes one step down the slope of `loss`. */
static void learn(struct network *network, const double *picture, int letter)
{
    struct activations seen = look_at(network, picture);
    double blame[HIDDEN] = {0};
    for (int i = 0; i < OUTPUTS; i++) {
        double error = seen.output[i] - wanted_bit(letter, i);
        for (int j = 0; j < HIDDEN; j++)
            blame[j] += error * network->output[i][j];
        adjust(network->output[i], seen.hidden, HIDDEN, error);
    }
    for (int i = 0; i < HIDDEN; i++) {
        double error = blame[i] * seen.hidden[i] * (1 - seen.hidden[i]);
        adjust(network->hidden[i], picture, PIXELS, error);
    }
}

/* This is the cross-entropy. */
static double loss(const struct network *network, const double *picture, int letter)
{
    struct activations seen = look_at(network, picture);
    double sum = 0;
    for (int i = 0; i < OUTPUTS; i++)
        sum -= log(wanted_bit(letter, i) ? seen.output[i] : 1 - seen.output[i]);
    return sum;
}

/* `weight` is one of the network's, and `learnt` is what a step on the first letter made of it. */
static void check_slope(struct network *network, const double *picture, double *weight,
                        double learnt)
{
    double original = *weight;
    *weight = original + NUDGE;
    double above = loss(network, picture, 0);
    *weight = original - NUDGE;
    double below = loss(network, picture, 0);
    *weight = original;
    double slope = (above - below) / (2 * NUDGE);
    sgxprof_require(fabs((original - learnt) / LEARNING_RATE - slope) < SLOPE_TOLERANCE,
                    "learning follows the slope of the loss");
}

static void check_learning(struct network network, const double *picture)
{
    struct network after = network;
    learn(&after, picture, 0);
    for (int i = 0; i < HIDDEN; i++)
        for (int j = 0; j <= PIXELS; j++)
            check_slope(&network, picture, &network.hidden[i][j], after.hidden[i][j]);
    for (int i = 0; i < OUTPUTS; i++)
        for (int j = 0; j <= HIDDEN; j++)
            check_slope(&network, picture, &network.output[i][j], after.output[i][j]);
}

static double random_weight(uint64_t *seed) { return sgxprof_random(seed, 1000) / 1e3 - 0.5; }

static void *prepare_lesson(long unused)
{
    (void)unused;
    struct lesson *lesson = sgxprof_allocate(1, sizeof(*lesson));
    uint64_t seed = 0;
    for (int letter = 0; letter < LETTERS; letter++)
        for (int i = 0; i < PIXELS; i++)
            lesson->pictures[letter][i] = sgxprof_random(&seed, 2) ? 1 : -1;
    for (int i = 0; i < HIDDEN; i++)
        for (int j = 0; j <= PIXELS; j++)
            lesson->untrained.hidden[i][j] = random_weight(&seed);
    for (int i = 0; i < OUTPUTS; i++)
        for (int j = 0; j <= HIDDEN; j++)
            lesson->untrained.output[i][j] = random_weight(&seed);
    check_learning(lesson->untrained, lesson->pictures[0]);
    return lesson;
}

static long run_neural_net(void *opaque)
{
    struct lesson *lesson = opaque;
    lesson->trained = lesson->untrained;
    for (int pass = 0; pass < PASSES; pass++)
        for (int letter = 0; letter < LETTERS; letter++)
            learn(&lesson->trained, lesson->pictures[letter], letter);
    return 1;
}

static void check_letters(void *opaque)
{
    struct lesson *lesson = opaque;
    for (int letter = 0; letter < LETTERS; letter++) {
        struct activations seen = look_at(&lesson->trained, lesson->pictures[letter]);
        for (int i = 0; i < OUTPUTS; i++)
            sgxprof_require(fabs(seen.output[i] - wanted_bit(letter, i)) < 0.5,
                            "the network names each letter");
    }
    free(lesson);
}

SGXPROF_KERNEL(neural_net, .prepare = prepare_lesson, .run = run_neural_net,
               .clean_up = check_letters)
