#include "client/writer/connect.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#define ANSWER_SECONDS 10.0

/* Returns the socket, or -1 with errno set. */
static int open_socket(const void *address, socklen_t size) {
    int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = 2}, sizeof(struct timeval));
    if (!connect(fd, address, size))
        return fd;
    int failure = errno;
    close(fd);
    errno = failure;
    return -1;
}

static gstage_status fail_connect(const contact_directory *directory, const char *node,
                                  gstage_error *error) {
    if (errno == EMFILE || errno == ENFILE || errno == EACCES)
        return FAIL_ERRNO(error, "cannot connect to the daemon");
    return FAIL(
        error, GSTAGE_NOT_FOUND,
        "no daemon of %s answers in the contact directory %s; start gstaged, or use `gstage "
        "run`",
        node, text_quote(directory->path).text);
}

gstage_status connect_local(const contact_directory *directory, channel *link,
                            gstage_error *error) {
    int directory_fd;
    gstage_status status = contact_open(directory, false, &directory_fd, error);
    if (status)
        return status == GSTAGE_NOT_FOUND ? fail_connect(directory, directory->node, error)
                                          : status;
    struct sockaddr_un address = contact_socket_address(directory, directory_fd);
    int fd = open_socket(&address, sizeof address);
    int pid;
    status = fd < 0 ? fail_connect(directory, directory->node, error)
                    : channel_check_peer(fd, &pid, error);
    close(directory_fd);
    if (!status)
        *link = channel_open(fd, true);
    else if (fd >= 0)
        close(fd);
    return status;
}

gstage_status connect_path(const char *path, channel *link, gstage_error *error) {
    contact_directory directory;
    TRY(contact_locate(path, &directory, error));
    return connect_local(&directory, link, error);
}

static int compare_nodes(const void *a, const void *b) {
    return strcmp(((const contact *)a)->node, ((const contact *)b)->node);
}

static gstage_status connect_contact(const contact_directory *directory, contact *daemon,
                                     channel *link, gstage_error *error) {
    char *port = strrchr(daemon->writers, ':');
    struct addrinfo *found;
    if (port)
        *port++ = '\0';
    if (!port ||
        getaddrinfo(daemon->writers, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found))
        return FAIL(error, GSTAGE_REFUSED,
                    "the daemon of %s takes no writers from other nodes; see listen.writers",
                    daemon->node);
    int fd = open_socket(found->ai_addr, found->ai_addrlen);
    gstage_status status = fd < 0 ? fail_connect(directory, daemon->node, error) : GSTAGE_OK;
    freeaddrinfo(found);
    TRY(status);
    channel_tune_tcp(fd);
    *link = channel_open(fd, false);
    return GSTAGE_OK;
}

gstage_status connect_remote(const contact_directory *directory, const char *node, uint32_t rank,
                             channel *link, char secret[65], gstage_error *error) {
    contact_list all = {0};
    gstage_status status = contact_read_all(directory, &all, error);
    size_t kept = 0;
    VECTOR_EACH (each, &all)
        if (strcmp(node, "any") ? !strcmp(each->node, node) : each->writers[0])
            all.items[kept++] = *each;
    all.count = kept;
    VECTOR_SORT(&all, compare_nodes);
    errno = 0;
    if (!status && !kept)
        status = fail_connect(directory, node, error);
    if (!status) {
        contact *chosen = &all.items[rank % kept];
        memcpy(secret, chosen->secret, sizeof chosen->secret);
        status = connect_contact(directory, chosen, link, error);
    }
    free(all.items);
    return status;
}

wire connect_greeting(channel *link, uint32_t kind) {
    wire message = channel_message(link, CONTROL_VERSION);
    wire_kind(&message, kind);
    return message;
}

gstage_status connect_await(channel *link, uint32_t kind, deadline *d, wire *reply,
                            gstage_error *error) {
    span frame;
    for (bool sent = channel_flush(link); !channel_receive(link, &frame);
         sent = channel_flush(link)) {
        if (link->closed)
            return FAIL(error, GSTAGE_NOT_FOUND, "the daemon went away");
        gstage_status status = deadline_check(d);
        if (status)
            return FAIL(error, status, "%s: the daemon does not answer", deadline_verb(status));
        channel_wait(link->fd, !sent, clock_wait_ms(d->at, DEADLINE_SLICE_MS));
    }
    *reply = wire_reader(frame);
    uint32_t got = 0;
    wire_u32(reply, &got, UINT32_MAX);
    if (got == kind)
        return GSTAGE_OK;
    gstage_error cause = {0};
    wire_error(reply, &cause);
    if (got != CONTROL_REJECT || reply->failed || !cause.status)
        return FAIL(error, GSTAGE_CORRUPT, "the daemon's answer is malformed");
    return FAIL(error, cause.status, "%s", cause.text);
}

gstage_status connect_await_reply(channel *link, span *text, gstage_error *error) {
    deadline d = deadline_start((deadline){.seconds = ANSWER_SECONDS});
    wire reply;
    TRY(connect_await(link, CONTROL_REPLY, &d, &reply, error));
    gstage_error outcome = {0};
    wire_error(&reply, &outcome);
    wire_bytes(&reply, text);
    if (reply.failed)
        return FAIL(error, GSTAGE_CORRUPT, "the daemon's answer is malformed");
    return outcome.status ? FAIL(error, outcome.status, "%s", outcome.text) : GSTAGE_OK;
}
