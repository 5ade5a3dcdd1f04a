/* Many short parallel loops. A stock libgomp parks and wakes its threads by raw SYSCALLs.
 * usage: openmp [STEPS] */
#include <stdio.h>
#include <stdlib.h>

#define CELLS 256

__attribute__((noinline)) static void diffuse(const double *from, double *to)
{
#pragma omp parallel for
    for (int cell = 1; cell < CELLS - 1; cell++)
        to[cell] = (from[cell - 1] + 2 * from[cell] + from[cell + 1]) / 4;
}

int main(int argc, char **argv)
{
    static double rod[2][CELLS] = {{1}, {1}};
    long steps = argc > 1 ? atol(argv[1]) : 5000;
    for (long step = 0; step < steps; step++)
        diffuse(rod[step % 2], rod[1 - step % 2]);
    printf("%ld steps, %.6f at cell 10\n", steps, rod[0][10]);
    return 0;
}
