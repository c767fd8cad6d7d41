/* gstage doctor. FAIL is what would stop a daemon with these settings; "note" is what would only
 * make it slower, or matters only to some uses. */
#include "daemon/doctor.h"

#include "common/os/contact.h"
#include "common/os/gpu.h"
#include "common/os/transport.h"
#include "daemon/base.h"
#include "daemon/encode/trial.h"
#include "daemon/machine.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>
#include <zmq.h>

typedef enum finding { FINE, NOTE, FAILURE } finding;

static bool any_failure;

__attribute__((format(printf, 4, 5))) static void
print_finding(finding found, const char *subject, const char *remedy, const char *format, ...) {
    static const char *const marks[] = {"ok", "note", "FAIL"};
    printf("%-6s%-11s", marks[found], subject);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    if (found != FINE && remedy)
        printf("%17s%s\n", "", remedy);
    any_failure |= found == FAILURE;
}

static void check_directory(void) {
    contact_directory directory;
    gstage_error cause;
    int fd;
    if (contact_locate(NULL, &directory, &cause) || contact_open(&directory, true, &fd, &cause)) {
        print_finding(FAILURE, "directory", "GSTAGE_DIR must name a directory that is yours alone.",
                      "%s", cause.text);
        return;
    }
    phrase name = contact_file_name(&directory, "trial");
    int file = openat(fd, name.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    print_finding(file >= 0 ? FINE : FAILURE, "directory",
                  "Set GSTAGE_DIR to a writable file system.", "%s: %s",
                  text_quote(directory.path).text,
                  file >= 0 ? "private and writable" : strerror(errno));
    unlinkat(fd, name.text, 0);
    if (file >= 0)
        close(file);
    close(fd);
}

static void check_memory(const config *settings) {
    uint64_t budget = amount_of(settings->host_memory, machine_memory());
    print_finding(
        budget <= machine_memory() / 2 ? FINE : NOTE, "memory",
        "The store fills up in a long run; lower memory.host if the simulation needs the rest.",
        "a budget of %s, of the %s that this process may use", text_size(budget).text,
        text_size(machine_memory()).text);
    struct rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    bool is_needed = settings->remote_writers && limit.rlim_cur < budget / 5;
    print_finding(is_needed ? NOTE : FINE, "memory",
                  "UCX over InfiniBand locks the arenas: use `ulimit -l unlimited`.",
                  "lockable: %s",
                  limit.rlim_cur == RLIM_INFINITY ? "unlimited" : text_size(limit.rlim_cur).text);
}

static void check_interface(const config *settings, char ucx_devices[128]) {
    char address[64];
    gstage_error cause;
    if (!settings->interface)
        print_finding(FINE, "interface", NULL, "none is set, so only this node can connect");
    else if (machine_interface(settings->interface, address, ucx_devices, &cause))
        print_finding(FAILURE, "interface", "Name one of those.", "%s", cause.text);
    else if (settings->encrypt && !zmq_has("curve"))
        print_finding(FAILURE, "interface", "Install a ZeroMQ that has libsodium.",
                      "ZeroMQ cannot encrypt");
    else
        print_finding(FINE, "interface", NULL, "%s has the address %s", settings->interface,
                      address);
}

/* Exports an arena, and maps it as a writer would. */
static gstage_status try_sharing(const backend *b, int device, gstage_error *error) {
    gpu_access access;
    gstage_arena arena = {.size = GSTAGE_ARENA_GRAIN, .exported = true};
    TRY(b->api->create_arena(b->state, device, &arena, error));
    void *mapped;
    gstage_status status = gpu_for_stream(NULL, NULL, &access, error);
    if (!status && !(status = access.api->map(device, arena.fd, arena.size, &mapped, error)))
        access.api->unmap(device, true, mapped, arena.size);
    close(arena.fd);
    b->api->destroy_arena(b->state, device, &arena);
    return status;
}

static void check_gpus(const config *settings) {
    if (settings->backend == BACKEND_HOST) {
        print_finding(FINE, "GPU", NULL, "not used, as the backend is host");
        return;
    }
    finding if_none = settings->backend == BACKEND_AUTO ? NOTE : FAILURE;
    backend found;
    gstage_error cause;
    if (backend_open(backend_name_for_gpus(settings), &(gstage_backend_setup){0}, &found, &cause)) {
        print_finding(if_none, "GPU",
                      "To compress on a GPU, build with nvcc, and run where `nvidia-smi` works.",
                      "%s", cause.text);
        return;
    }
    gstage_error troubles[GSTAGE_MAX_DEVICES] = {0};
    int usable = 0;
    for (int i = 0; i < found.device_count; i++) {
        gstage_device *gpu = &found.devices[i];
        gstage_error *trouble = &troubles[i];
        if (gpu->unusable[0])
            continue;
        if (!trial_run(&found, i, trouble))
            try_sharing(&found, i, trouble);
        else if (trouble->status == GSTAGE_GPU_ERROR)
            backend_mark_unusable(gpu, trouble);
        usable += !gpu->unusable[0];
    }
    for (int i = 0; i < found.device_count; i++) {
        const gstage_device *gpu = &found.devices[i];
        if (gpu->unusable[0])
            print_finding(
                usable ? NOTE : if_none, "GPU",
                troubles[i].status
                    ? "With `backend: auto` its arrays go through the host. Update the driver, or "
                      "build for this GPU with CMAKE_CUDA_ARCHITECTURES=native."
                    : "With `backend: auto` its arrays go through the host. The fast way needs "
                      "the default compute mode, and a GPU that docs/gpus.md lists.",
                "%s: %s", gpu->name, gpu->unusable);
        else if (troubles[i].status)
            print_finding(
                NOTE, "GPU",
                "Its arrays will come through UCX or the host. Free its memory, or update the "
                "driver.",
                "%s: %s", gpu->name, troubles[i].text);
        else
            print_finding(FINE, "GPU", NULL,
                          "%s, %s: a trial encode was right, and its memory can be shared",
                          gpu->name, text_size(gpu->memory).text);
    }
    backend_close(&found);
}

static void check_ucx(const config *settings, const char *devices) {
    bool is_needed = settings->ingest == INGEST_UCX || settings->remote_writers;
    for (int network = 0; network <= (settings->remote_writers && *devices); network++) {
        const transport_api *api;
        transport *worker;
        gstage_error cause;
        transport_setup setup = {.network = network, .devices = network ? devices : NULL};
        if (transport_load(&api, &cause) || api->open(&setup, &worker, &cause)) {
            print_finding(
                is_needed ? FAILURE : NOTE, "UCX",
                "`ingest: ucx` and listen.writers need a build with UCX; `ucx_info -d` lists its "
                "transports.",
                "%s", cause.text);
            return;
        }
        api->close(worker);
        print_finding(FINE, "UCX", NULL, "starts on %s", network ? devices : "shared memory");
    }
}

bool doctor_run(const config *settings) {
    gstage_error cause;
    char ucx_devices[128] = "";
    backend_avoid_mps();
    if (machine_prepare(settings, &cause))
        print_finding(FAILURE, "CPUs", "List CPUs that `taskset -cp $$` shows.", "%s", cause.text);
    check_directory();
    check_memory(settings);
    check_interface(settings, ucx_devices);
    check_gpus(settings);
    check_ucx(settings, ucx_devices);
    return !any_failure;
}
