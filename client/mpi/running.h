#ifndef CLIENT_MPI_RUNNING_H
#define CLIENT_MPI_RUNNING_H

#include <mpi.h>
#include <stdbool.h>

static inline bool mpi_is_running(void) {
    int started = 0;
    int ended = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    return started && !ended;
}

#endif
