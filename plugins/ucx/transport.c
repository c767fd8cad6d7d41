/* Slabs as UCX active messages. They always go by rendezvous, so that the receiver names the place
 * before any byte moves, and GPU to GPU where UCX can. */
#include "common/os/transport.h"

#include "common/error.h"
#include "common/util.h"

#include <sys/queue.h>
#include <ucp/api/ucp.h>

enum { PARCEL_MESSAGE = 1 };

struct transport {
    transport_setup setup;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h peer;
    ucp_address_t *address;
    size_t address_size;
    int fd;
    LIST_HEAD(, transfer) open; /* freed at the close, as a transfer to a dead peer never ends */
};

typedef struct transfer {
    transport *owner;
    parcel label;
    LIST_ENTRY(transfer) link;
} transfer;

static gstage_status check(ucs_status_t status, const char *doing, gstage_error *error) {
    if (status == UCS_OK)
        return GSTAGE_OK;
    return FAIL(error, GSTAGE_SYSTEM_ERROR, "UCX cannot %s: %s", doing, ucs_status_string(status));
}

static void transfer_done(void *request, ucs_status_t status, void *context) {
    transfer *done = context;
    done->owner->setup.finished(done->owner->setup.context, &done->label, status == UCS_OK);
    LIST_REMOVE(done, link);
    free(done);
    if (request)
        ucp_request_free(request);
}

static void receive_done(void *request, ucs_status_t status, size_t size, void *context) {
    (void)size;
    transfer_done(request, status, context);
}

static ucp_request_param_t begin_transfer(transfer *started, bool on_gpu) {
    LIST_INSERT_HEAD(&started->owner->open, started, link);
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_FLAGS,
        .user_data = started,
        .memory_type = on_gpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST};
}

static ucs_status_t arrived(void *context, const void *header, size_t header_size, void *data,
                            size_t size, const ucp_am_recv_param_t *about) {
    transport *t = context;
    if (!(about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV))
        return UCS_OK;
    transfer *started = header_size == sizeof(parcel) ? malloc(sizeof *started) : NULL;
    if (!started)
        return UCS_ERR_REJECTED;
    started->owner = t;
    memcpy(&started->label, header, sizeof(parcel));
    bool on_gpu = false;
    void *place = t->setup.place(t->setup.context, &started->label, size, &on_gpu);
    if (!place) {
        free(started);
        return UCS_ERR_REJECTED;
    }
    ucp_request_param_t settings = begin_transfer(started, on_gpu);
    settings.cb.recv_am = receive_done;
    ucs_status_ptr_t request = ucp_am_recv_data_nbx(t->worker, data, place, size, &settings);
    if (!UCS_PTR_IS_PTR(request))
        transfer_done(NULL, UCS_PTR_STATUS(request), started);
    return UCS_INPROGRESS;
}

static void transport_close(transport *t) {
    if (!t)
        return;
    if (t->peer) {
        ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_EP_CLOSE_FLAG_FORCE};
        ucs_status_ptr_t request = ucp_ep_close_nbx(t->peer, &force);
        while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS)
            ucp_worker_progress(t->worker);
        if (UCS_PTR_IS_PTR(request))
            ucp_request_free(request);
    }
    if (t->address)
        ucp_worker_release_address(t->worker, t->address);
    if (t->worker)
        ucp_worker_destroy(t->worker);
    if (t->context)
        ucp_cleanup(t->context);
    for (transfer *next, *left = LIST_FIRST(&t->open); left; left = next) {
        next = LIST_NEXT(left, link);
        free(left);
    }
    free(t);
}

#define DEVICES_HINT " on the devices of GSTAGE_UCX_NET_DEVICES, or else of UCX_NET_DEVICES"

static bool follows_environment(const transport *t) {
    return t->setup.network && !t->setup.devices &&
           (getenv("UCX_NET_DEVICES") || getenv("GSTAGE_UCX_NET_DEVICES"));
}

/* The settings do not go through the environment, which the application's MPI reads too. */
static gstage_status make_context(transport *t, gstage_error *error) {
    const transport_setup *setup = &t->setup;
    char transports[64];
    snprintf(transports, sizeof transports, "%s%s", setup->network ? "tcp,ib" : "posix",
             setup->gpu ? ",cuda_copy,cuda_ipc" : "");
    const char *settings[][2] = {
        {"TLS", transports},
        {"NET_DEVICES", setup->network ? setup->devices : "all"},
        {"MM_ERROR_HANDLING", "y"},
        {"ADAPTIVE_PROGRESS", "n"}, /* it waits for a wake-up that another namespace cannot send */
        {"WARN_INVALID_CONFIG", "n"},
        {"WARN_UNUSED_ENV_VARS", "n"},
    };
    ucp_config_t *config;
    TRY(check(ucp_config_read("GSTAGE", NULL, &config), "read its settings", error));
    ucs_status_t status = UCS_OK;
    for (size_t i = 0; i < LENGTH(settings) && status == UCS_OK; i++)
        if (settings[i][1])
            status = ucp_config_modify(config, settings[i][0], settings[i][1]);
    ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
    if (status == UCS_OK)
        status = ucp_init(&wanted, config, &t->context);
    ucp_config_release(config);
    return check(status, follows_environment(t) ? "start" DEVICES_HINT : "start", error);
}

static gstage_status make_worker(transport *t, gstage_error *error) {
    ucp_worker_params_t wanted = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    TRY(check(ucp_worker_create(t->context, &wanted, &t->worker), "make a worker", error));
    TRY(check(ucp_worker_get_efd(t->worker, &t->fd), "get a descriptor to sleep on", error));
    if (!t->setup.place)
        return GSTAGE_OK;
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      .id = PARCEL_MESSAGE,
                                      .cb = arrived,
                                      .arg = t};
    TRY(check(ucp_worker_set_am_recv_handler(t->worker, &handler), "set a handler", error));
    return check(ucp_worker_get_address(t->worker, &t->address, &t->address_size),
                 "get its address", error);
}

static gstage_status transport_open(const transport_setup *setup, transport **result,
                                    gstage_error *error) {
    transport *t = calloc(1, sizeof *t);
    if (!t)
        return FAIL_MEMORY(error);
    t->setup = *setup;
    gstage_status status = make_context(t, error);
    if (!status)
        status = make_worker(t, error);
    if (status)
        transport_close(t);
    else
        *result = t;
    return status;
}

static const void *transport_address(transport *t, size_t *size) {
    *size = t->address_size;
    return t->address;
}

/* There is nothing to do: the sends end with an error, and the control socket tells why. */
static void peer_failed(void *context, ucp_ep_h peer, ucs_status_t status) {
    (void)context, (void)peer, (void)status;
}

static gstage_status transport_connect(transport *t, const void *address, gstage_error *error) {
    ucp_ep_params_t wanted = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .address = address,
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                              .err_handler = {.cb = peer_failed}};
    return check(ucp_ep_create(t->worker, &wanted, &t->peer),
                 follows_environment(t) ? "reach the daemon" DEVICES_HINT : "reach the daemon",
                 error);
}

static void transport_send(transport *t, const parcel *label, const void *data, size_t size,
                           bool on_gpu) {
    transfer *started = malloc(sizeof *started);
    if (!started) {
        t->setup.finished(t->setup.context, label, false);
        return;
    }
    *started = (transfer){.owner = t, .label = *label};
    ucp_request_param_t settings = begin_transfer(started, on_gpu);
    settings.cb.send = transfer_done;
    settings.flags = UCP_AM_SEND_FLAG_RNDV;
    ucs_status_ptr_t request = ucp_am_send_nbx(t->peer, PARCEL_MESSAGE, &started->label,
                                               sizeof(parcel), data, size, &settings);
    if (!UCS_PTR_IS_PTR(request))
        transfer_done(NULL, UCS_PTR_STATUS(request), started);
} /* NOLINT(clang-analyzer-unix.Malloc): UCX holds `started` */

static bool transport_progress(transport *t) {
    for (int round = 0; round < 1024; round++)
        if (!ucp_worker_progress(t->worker))
            return ucp_worker_arm(t->worker) == UCS_OK;
    return false;
}

static int transport_fd(transport *t) {
    return t->fd;
}

GSTAGE_API const transport_api gstage_transport = {
    TRANSPORT_API_VERSION, transport_open, transport_close,    transport_address,
    transport_connect,     transport_send, transport_progress, transport_fd};
