/* The benchmarks of MPI's C interface. */
#include "../harness/harness.h"

extern const struct benchmark messages[], matching[], collectives[], reductions[], neighbourhoods[],
    overlap[], types[], one_sided[], creation[], files[], pairs[], threads[], job[];

const struct program program = {(const struct family[]){
    {"messages", messages},
    {"matching", matching},
    {"collectives", collectives},
    {"reductions", reductions},
    {"neighbourhoods", neighbourhoods},
    {"overlap", overlap},
    {"types", types},
    {"one-sided", one_sided},
    {"creation", creation},
    {"files", files},
    {"pairs", pairs},
    {"threads", threads},
    {"job", job},
    {0},
}};
