/* The Gray-Scott reaction-diffusion model on one rank's part of a periodic grid. */
#ifndef EXAMPLES_GRID_H
#define EXAMPLES_GRID_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __CUDACC__
#define EVERYWHERE __host__ __device__
extern "C" {
#else
#define EVERYWHERE
#endif

/* Each field is (planes + 2) x (edge + 2) x (edge + 2), with a ghost cell on every side. */
typedef struct grid {
    int planes, edge;
    float feed; /* the rate at which u is replenished */
    float *u, *v, *next_u, *next_v;
} grid;

/* Where the fields live, and what advances them. */
typedef struct processor {
    const char *name;
    float *(*allocate)(size_t count);
    void (*release)(float *field);
    void (*copy)(float *to, const float *from, size_t count);
    void (*advance)(const grid *g);
} processor;

/* NULL if there is no GPU. */
const processor *gpu_processor(int rank);

static inline EVERYWHERE size_t grid_plane(const grid *g) {
    return (size_t)(g->edge + 2) * (size_t)(g->edge + 2);
}

/* Advances cell (i, j, k). A ghost cell takes the value of the cell that it mirrors. */
static inline EVERYWHERE void grid_advance_cell(const grid *g, int i, int j, int k) {
    const float feed = g->feed;
    const float kill = 0.06F;
    size_t row = (size_t)g->edge + 2;
    size_t plane = grid_plane(g);
    size_t c = (size_t)i * plane + (size_t)((j + g->edge - 1) % g->edge + 1) * row +
               (size_t)((k + g->edge - 1) % g->edge + 1);
    const float *u = g->u + c;
    const float *v = g->v + c;
    float spread_u = *(u - plane) + u[plane] + *(u - row) + u[row] + u[-1] + u[1] - 6 * *u;
    float spread_v = *(v - plane) + v[plane] + *(v - row) + v[row] + v[-1] + v[1] - 6 * *v;
    float reaction = *u * *v * *v;
    size_t to = (size_t)i * plane + (size_t)j * row + (size_t)k;
    float next_v = *v + 0.06F * spread_v + reaction - (feed + kill) * *v;
    g->next_u[to] = *u + 0.12F * spread_u - reaction + feed * (1 - *u);
    g->next_v[to] = next_v < 1e-20F ? 0 : next_v; /* denormals would slow a CPU down */
}

#ifdef __CUDACC__
}
#endif

#endif
