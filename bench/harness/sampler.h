/* Times an operation in short samples, and sorts them by where the ranks ran.
 *
 * Two cores share a last-level cache ("near") or do not ("far"), which changes a transfer's time severalfold,
 * and virtual cores move even within a run. So a bare hand-off of a cache line is timed before and after each
 * sample of a pair. A sample counts only if both agree. */
#pragma once

enum { MOST_FIGURES = 128 };

extern int rank, ranks;
/* Ranks outnumber the cores of a node, or all lie on one node and so read one clock. */
extern int crowded, one_node;

double now_us(void);
double median(double *values, int count);
_Noreturn void fail(const char *what);

/* Collective, after MPI_Init. Each later call of `measure` takes about `milliseconds`. */
void open_sampler(double milliseconds);

/* On one node these two go around MPI, so they cost the same on every library. */
void align_ranks(void);
void keep_largest(double *figures, int count);

/* Says "ready", and gives all ranks the next line of rank 0's input, or null at its end. They sleep until
 * then, since another library may be having its turn. */
const char *next_order(void);

/* Runs an operation `repeats` times and returns its figure, which is the same number on all ranks. */
typedef double sample_fn(int repeats);

/* Prints a result for each placement that was seen. */
void measure(const char *name, long bytes, sample_fn *sample, int most_repeats);

/* The time of one hand-off, one way, or 0 unless the job is two ranks with a core each. It is collective. */
double hand_off_us(void);
int is_far(double hand_off);
void report(const char *name, long bytes, double figure, double hand_off);
