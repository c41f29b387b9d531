/* Open MPI's side of allreduce.py: `mpirun -n RANKS allreduce FOLDER`.
 *
 * Each rank sleeps on the FIFO FOLDER/RANK, so that it takes no core between its turns. A line
 * there gives a number of f32 elements and of repeats. Rank 0 prints the seconds of one allreduce,
 * and the sum of the result's elements, each weighted by its place. */
#include <malloc.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    MAX_ELEMENTS = 16 << 20,
    HUGE_PAGE = 2 << 20,
    PERIOD = 251, /* as in allreduce_peers.py */
};

_Noreturn static void give_up(const char *what)
{
    perror(what);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

/* On huge pages, as dref's large tensors are. */
static float *make_tensor(void)
{
    float *elements = aligned_alloc(HUGE_PAGE, MAX_ELEMENTS * sizeof *elements);
    if (!elements)
        give_up("a tensor");

    madvise(elements, MAX_ELEMENTS * sizeof *elements, MADV_HUGEPAGE);
    return elements;
}

static void take_turn(int rank, float *input, float *output, int count, long repeats)
{
    for (int i = 0; i < count; i++) {
        input[i] = (float)(i % PERIOD * (rank + 1));
        output[i] = 0;
    }

    /* As dref does, it warms the caches first. */
    MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long i = 0; i < repeats; i++)
        MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    double seconds = (MPI_Wtime() - start) / (double)repeats;
    if (rank != 0)
        return;

    double digest = 0;
    for (int i = 0; i < count; i++)
        digest += (double)output[i] * (i % PERIOD + 1);
    printf("%g %.0f\n", seconds, digest);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    /* Else Open MPI would pay for fresh pages for its temporaries, at each call. */
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);

    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    char line[4096];
    snprintf(line, sizeof line, "%s/%d", argc > 1 ? argv[1] : ".", rank);
    FILE *orders = fopen(line, "r");
    if (!orders)
        give_up(line);

    float *input = make_tensor();
    float *output = make_tensor();
    while (fgets(line, sizeof line, orders)) {
        char *rest;
        long count = strtol(line, &rest, 10);
        if (count > MAX_ELEMENTS)
            give_up("too many elements");
        take_turn(rank, input, output, (int)count, strtol(rest, NULL, 10));
    }

    free(input);
    free(output);
    fclose(orders);
    MPI_Finalize();
    return 0;
}
