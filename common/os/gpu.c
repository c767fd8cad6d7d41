#include "common/os/gpu.h"

#include "common/error.h"
#include "common/os/plugin.h"
#include "common/text.h"

#include <link.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

static const gpu_api *_Atomic loaded;
static gstage_error load_failure = {.text = "this process has loaded neither CUDA nor HIP"};
static const char *_Atomic plugin_name;

/* Stops dl_iterate_phdr with 1 at a GPU driver. It stops with -1 at once if no library has been
 * loaded since this thread last looked, which keeps a put from host memory cheap. */
static int is_driver(struct dl_phdr_info *library, size_t size, void *context) {
    (void)size;
    static _Thread_local unsigned long long examined; /* dlpi_adds at the last look */
    bool *is_first = context;
    if (*is_first && library->dlpi_adds == examined)
        return -1;
    examined = library->dlpi_adds;
    *is_first = false;
    bool is_cuda = strstr(library->dlpi_name, "libcuda.so");
    if (!is_cuda && !strstr(library->dlpi_name, "libamdhip64.so"))
        return 0;
    plugin_name = is_cuda ? "client_cuda" : "client_hip";
    return 1;
}

static void load(void) {
    const void *table = NULL;
    plugin_load(plugin_name, "gstage_gpu", GPU_API_VERSION, &table, &load_failure);
    loaded = table;
}

static const gpu_api *plugin(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!loaded && dl_iterate_phdr(is_driver, &(bool){true}) > 0)
        pthread_once(&once, load);
    return loaded;
}

/* The kernel reads the set of signals before it finds that it has been given no valid action for
 * them. That is the cheapest way to have it try an address. */
static bool cpu_can_read(const void *data) {
    const char *word = (const char *)data - (uintptr_t)data % sizeof(uint64_t);
    return word &&
           (!syscall(SYS_rt_sigprocmask, -1, word, NULL, sizeof(uint64_t)) || errno != EFAULT);
}

gstage_status gpu_find_plugin(const gpu_api **api, gstage_error *error) {
    if (!(*api = plugin()))
        return FAIL(error, GSTAGE_GPU_ERROR, "no GPU can be used: %.800s", load_failure.text);
    return GSTAGE_OK;
}

gstage_status gpu_for_stream(const void *data, void *stream, gpu_access *access,
                             gstage_error *error) {
    *access = (gpu_access){.gpu = -1};
    TRY(gpu_find_plugin(&access->api, error));
    if (data)
        access->api->locate(data, &access->gpu);
    return access->api->choose(stream, &access->gpu, error);
}

static gstage_status examine(const char *name, const gstage_array *array, gpu_access *access,
                             gstage_error *error) {
    const gpu_api *api = plugin();
    int gpu = -1;
    residence place = api ? api->locate(array->data, &gpu) : RESIDES_ON_HOST;
    *access = (gpu_access){.gpu = gpu};
    if (place == RESIDES_ON_GPU ||
        (place == RESIDES_ON_BOTH && array->memory != GSTAGE_MEMORY_HOST)) {
        access->api = api;
        access->must_wait = place == RESIDES_ON_BOTH && array->memory != GSTAGE_MEMORY_GPU;
        TRY(api->choose(array->stream, &access->gpu, error));
        if (place == RESIDES_ON_GPU && access->gpu != gpu)
            return FAIL(error, GSTAGE_INVALID, "%s is on GPU %d, but its stream is on GPU %d",
                        text_quote(name).text, gpu, access->gpu);
        return GSTAGE_OK;
    }
    if (!cpu_can_read(array->data))
        return FAIL(error, GSTAGE_INVALID, "%s: %p is not host memory, and %s%.400s",
                    text_quote(name).text, array->data,
                    api ? "no GPU knows it" : "no GPU can be used: ", api ? "" : load_failure.text);
    /* It is host memory, but a kernel on the stream may still be writing to it. */
    if (api && (array->stream || array->memory == GSTAGE_MEMORY_GPU)) {
        TRY(api->choose(array->stream, &access->gpu, error));
        return api->wait(access->gpu, array->stream, error);
    }
    return GSTAGE_OK;
}

gstage_status gpu_examine(const char *name, const gstage_array *array, gpu_access *access,
                          gstage_error *error) {
    TRY(examine(name, array, access, error));
    if (!access->api || array->stream != GSTAGE_EVERY_STREAM)
        return GSTAGE_OK;
    access->must_wait = true;
    return access->api->wait(access->gpu, GSTAGE_EVERY_STREAM, error);
}

gstage_status gpu_examine_destination(const char *name, const gstage_array *array,
                                      gpu_access *access, gstage_error *error) {
    gstage_array on = *array;
    gstage_status status = examine(name, &on, access, error);
    if (status == GSTAGE_BAD_STATE) {
        /* Nothing may use the legacy stream while a stream that blocks on it is being captured.
         * Work on the thread's own stream follows the legacy stream's all the same. */
        on.stream = GPU_THREAD_STREAM;
        status = examine(name, &on, access, error);
        if (!status && access->api)
            status = access->api->order(access->gpu, on.stream, access->gpu, on.stream, error);
    }
    if (!status && access->api)
        status = access->api->wait(access->gpu, on.stream, error);
    if (access->must_wait)
        *access = (gpu_access){.gpu = -1}; /* the CPU reaches pinned and managed memory */
    return status;
}
