/* Controls: computations that stay in the cache and never leave the enclave. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "state.h"

#define SYMBOLS 32
#define STEPS 512
#define PI 3.14159265358979323846 /* the headers of Intel's SDK have no M_PI */

static void sift_down(uint64_t *heap, size_t at, size_t count)
{
    uint64_t held = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1] > heap[child];
        if (heap[child] <= held)
            break;
        heap[at] = heap[child];
    }
    heap[at] = held;
}

/* Shuffles the indexes, and heapsorts them back. */
static long run_sort(void *opaque)
{
    struct state *state = opaque;
    uint64_t *words = state->words, seed = 0, held;
    size_t count = state->size / 8;
    for (size_t i = count; i > 1; i--) {
        size_t other = sgxprof_random(&seed, i);
        held = words[i - 1], words[i - 1] = words[other], words[other] = held;
    }
    for (size_t i = count / 2; i--;)
        sift_down(words, i, count);
    for (size_t i = count; i > 1; i--) {
        held = words[0], words[0] = words[i - 1], words[i - 1] = held;
        sift_down(words, 0, i - 1);
    }
    for (size_t i = 0; i < count; i++)
        sgxprof_require(words[i] == i, "the words are sorted");
    return 1;
}

KERNEL(sort, sgxprof_prepare_buffer, run_sort)

/* The parameter is the number of cosine coefficients of x², whose nth is ±4/n². */
static long run_fourier(void *opaque)
{
    struct state *state = opaque;
    for (size_t n = 1; n <= state->size; n++) {
        size_t steps = STEPS + 8 * n;
        double sum = 0, width = PI / steps;
        for (size_t step = 0; step < steps; step++) {
            double x = (step + 0.5) * width;
            sum += x * x * cos(n * x) * width;
        }
        double expected = (n % 2 ? -4.0 : 4.0) / n / n;
        sgxprof_require(fabs(2 / PI * sum / expected - 1) < 0.01, "the coefficient");
    }
    return 1;
}

KERNEL(fourier, sgxprof_prepare_size, run_fourier)

struct node {
    size_t weight;
    int parent, children[2];
};

/* Returns the root. The symbols are the first nodes. */
static int build_tree(struct node *nodes)
{
    for (int made = SYMBOLS; made < 2 * SYMBOLS - 1; made++)
        for (int side = 0; side < 2; side++) {
            int best = -1;
            for (int i = 0; i < made; i++)
                if (!nodes[i].parent && (best < 0 || nodes[i].weight < nodes[best].weight))
                    best = i;
            nodes[best].parent = made;
            nodes[made].children[side] = best;
            nodes[made].weight += nodes[best].weight;
        }
    return 2 * SYMBOLS - 2;
}

/* The text, and then room for its code, which is shorter. */
static void *prepare_text(long size)
{
    struct state *state = sgxprof_prepare_buffer(2 * size);
    for (long i = 0; i < size; i++) {
        uint64_t limit = 1 + sgxprof_random(&state->random, SYMBOLS);
        ((uint8_t *)state->words)[i] = sgxprof_random(&state->random, limit);
    }
    return state;
}

static long run_huffman(void *opaque)
{
    struct state *state = opaque;
    size_t size = state->size / 2, bits = 0;
    uint8_t *text = (uint8_t *)state->words, *code = memset(text + size, 0, size);
    struct node nodes[2 * SYMBOLS] = {0};
    for (size_t i = 0; i < size; i++)
        nodes[text[i]].weight++;
    int root = build_tree(nodes);
    /* A walk up from a leaf gives its code backwards, so decoding runs from the end. */
    for (size_t i = 0; i < size; i++)
        for (int at = text[i]; at != root; at = nodes[at].parent, bits++)
            code[bits / 8] |= (nodes[nodes[at].parent].children[1] == at) << bits % 8;
    for (size_t i = size; i--;) {
        int at = root;
        while (at >= SYMBOLS && bits--)
            at = nodes[at].children[code[bits / 8] >> bits % 8 & 1];
        sgxprof_require(at == text[i], "the text is decoded");
    }
    return 1;
}

KERNEL(huffman, prepare_text, run_huffman)

/* The parameter is the order of the matrix, which has one more column for the right side. */
static void *prepare_matrix(long order)
{
    sgxprof_require(order > 0 && order <= 2000, "the order is from 1 to 2000");
    struct state *state = sgxprof_prepare_size(order * (order + 1) * sizeof(double));
    state->words = sgxprof_map(state->size);
    state->at = order;
    return state;
}

/* The diagonal dominates, so no pivoting is needed. The solution is 0, 1, 2 and so on. */
static long run_lu(void *opaque)
{
    struct state *state = opaque;
    size_t n = state->at;
    double (*a)[n + 1] = (void *)state->words;
    uint64_t seed = 0;
    for (size_t row = 0; row < n; row++) {
        a[row][n] = 0;
        for (size_t column = 0; column < n; column++) {
            a[row][column] = sgxprof_random(&seed, 1000) / 1e3 + (row == column) * n;
            a[row][n] += a[row][column] * column;
        }
    }
    for (size_t k = 0; k < n; k++)
        for (size_t row = k + 1; row < n; row++) {
            double factor = a[row][k] /= a[k][k];
            for (size_t column = k + 1; column <= n; column++)
                a[row][column] -= factor * a[k][column];
        }
    for (size_t row = n; row--;) {
        for (size_t column = row + 1; column < n; column++)
            a[row][n] -= a[row][column] * a[column][n];
        a[row][n] /= a[row][row];
        sgxprof_require(fabs(a[row][n] - row) < 1e-6, "the solution");
    }
    return 1;
}

KERNEL(lu, prepare_matrix, run_lu)
