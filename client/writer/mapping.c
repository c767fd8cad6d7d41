#include "client/writer/mapping.h"

#include "common/error.h"
#include "common/text.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each gpu_access has an `api` of NULL where there is no such GPU. */
struct mapping {
    atomic_size_t references;
    char *data;
    size_t size;
    bool is_imported;
    gpu_access resides_on, pinned_on, busy_on;
};

static gstage_status map_host(mapping *m, int fd, int populate, gstage_error *error) {
    m->data = mmap(NULL, m->size, PROT_READ | PROT_WRITE,
                   populate | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED), fd, 0);
    if (m->data == MAP_FAILED)
        return FAIL_ERRNO(error, "cannot map %s of arena", text_size(m->size).text);
    madvise(m->data, m->size, MADV_DONTFORK);
    return GSTAGE_OK;
}

static gstage_status create(const gpu_access *gpu, int fd, size_t size, int populate,
                            mapping **result, gstage_error *error) {
    mapping *m = malloc(sizeof *m);
    gstage_status status = m ? GSTAGE_OK : FAIL_MEMORY(error);
    if (m) {
        *m = (mapping){.references = 1, .size = size, .is_imported = fd >= 0, .resides_on = *gpu};
        status = gpu->api ? gpu->api->map(gpu->gpu, fd, size, (void **)&m->data, error)
                          : map_host(m, fd, populate, error);
    }
    if (fd >= 0)
        close(fd);
    if (status)
        free(m);
    else
        *result = m;
    return status;
}

gstage_status mapping_create(const gpu_access *gpu, int fd, size_t size, mapping **result,
                             gstage_error *error) {
    return create(gpu, fd, size, MAP_POPULATE, result, error);
}

gstage_status mapping_create_sparse(int fd, size_t size, mapping **result, gstage_error *error) {
    return create(&(gpu_access){0}, fd, size, 0, result, error);
}

mapping *mapping_retain(mapping *m) {
    m->references++;
    return m;
}

bool mapping_is_shared(const mapping *m) {
    return m->references > 1;
}

static void unmap(const mapping *m) {
    if (m->pinned_on.api)
        m->pinned_on.api->unpin(m->pinned_on.gpu, m->data);
    if (m->resides_on.api)
        m->resides_on.api->unmap(m->resides_on.gpu, m->is_imported, m->data, m->size);
    else
        munmap(m->data, m->size);
}

void mapping_release(mapping *m) {
    if (!m || --m->references)
        return;
    /* Memory that a GPU may still write to stays mapped, since a fault would end its context. */
    if (!mapping_await_idle(m, NULL))
        unmap(m);
    free(m);
}

char *mapping_data(const mapping *m) {
    return m->data;
}

size_t mapping_size(const mapping *m) {
    return m->size;
}

gstage_status mapping_pin(mapping *m, const gpu_access *gpu, gstage_error *error) {
    assert(gpu->api && !m->resides_on.api);
    /* This is done at every put, because the application may have reset the device. */
    TRY(gpu->api->pin(gpu->gpu, m->data, m->size, error));
    if (!m->pinned_on.api)
        m->pinned_on = *gpu;
    return GSTAGE_OK;
}

void mapping_give_to_caller(mapping *m, const gpu_access *gpu) {
    if (gpu->api)
        m->busy_on = *gpu;
    if (!m->resides_on.api)
        madvise(m->data, m->size, MADV_DOFORK);
}

gstage_status mapping_await_idle(const mapping *m, gstage_error *error) {
    const gpu_access *busy = &m->busy_on;
    return busy->api ? busy->api->wait(busy->gpu, GSTAGE_EVERY_STREAM, error) : GSTAGE_OK;
}
