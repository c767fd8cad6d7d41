/* Many shared file systems have no locks, so the lock is the node's own: a name in the kernel's
 * abstract socket namespace, which one process at a time can bind, and which its death frees.
 * Other users could bind such a name too. So it is random, kept in NODE.lock where they cannot read
 * it, and given up when the daemon ends. */
#include "daemon/lock.h"

#include "daemon/base.h"

#include <fcntl.h>
#include <sodium.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAME_BYTES = 16, REFRESH_MS = 30 * 60 * 1000 };

struct node_lock {
    const contact_directory *directory;
    int directory_fd, socket;
    uv_timer_t refresh;
};

static int open_lock_file(const node_lock *c, int flags) {
    return openat(c->directory_fd, contact_file_name(c->directory, "lock").text,
                  flags | O_RDWR | O_CLOEXEC | O_NOFOLLOW, 0600);
}

/* Daemons that start together may all append a name. All of them then read the first. */
static gstage_status read_lock_name(const node_lock *c, struct sockaddr_un *address,
                                    gstage_error *error) {
    uint8_t name[NAME_BYTES];
    int file = open_lock_file(c, O_CREAT | O_APPEND);
    bool failed = file < 0;
    while (!failed) {
        ssize_t size = pread(file, name, sizeof name, 0);
        if (size == sizeof name)
            break;
        randombytes_buf(name, sizeof name);
        failed = size < 0 || write(file, name, sizeof name) < 0;
    }
    gstage_status status =
        failed ? FAIL_ERRNO(error, "cannot write a file in %s", text_quote(c->directory->path).text)
               : GSTAGE_OK;
    if (file >= 0)
        close(file);
    TRY(status);
    char digits[2 * NAME_BYTES + 1];
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "gstage-lock-%s",
             sodium_bin2hex(digits, sizeof digits, name, sizeof name));
    return GSTAGE_OK;
}

/* GSTAGE_BAD_STATE comes without a message. */
static gstage_status lock_node(node_lock *c, gstage_error *error) {
    struct sockaddr_un bound;
    struct sockaddr_un current;
    TRY(read_lock_name(c, &current, error));
    do { /* A daemon that was just ending may have given up the name that was read. */
        bound = current;
        if (c->socket >= 0)
            close(c->socket);
        c->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (c->socket < 0 || bind(c->socket, (struct sockaddr *)&bound, sizeof bound))
            return errno == EADDRINUSE ? GSTAGE_BAD_STATE
                                       : FAIL_ERRNO(error, "cannot take this node's lock");
        TRY(read_lock_name(c, &current, error));
    } while (memcmp(&bound, &current, sizeof bound) != 0);
    /* A daemon in another network namespace has other abstract names, but the same socket file. */
    return node_lock_is_taken(c->directory, c->directory_fd) ? GSTAGE_BAD_STATE : GSTAGE_OK;
}

bool node_lock_is_taken(const contact_directory *directory, int directory_fd) {
    struct sockaddr_un address = contact_socket_address(directory, directory_fd);
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return false;
    bool listens = !connect(probe, (struct sockaddr *)&address, sizeof address) || errno == EAGAIN;
    close(probe);
    return listens;
}

gstage_status node_lock_take(const contact_directory *directory, int directory_fd,
                             node_lock **result, gstage_error *error) {
    node_lock *c = must_allocate(sizeof *c);
    *c = (node_lock){.directory = directory, .directory_fd = directory_fd, .socket = -1};
    gstage_status status = lock_node(c, error);
    if (status) {
        if (c->socket >= 0)
            close(c->socket);
        free(c);
        return status;
    }
    unlinkat(directory_fd, contact_file_name(directory, "contact").text, 0);
    /* systemd-tmpfiles passes over a directory that is locked. It holds that lock itself while it
     * looks inside. Where there are no locks, the refreshing below has to do. */
    for (int tries = 0;
         tries < 20 && flock(directory_fd, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK; tries++)
        usleep(10000);
    *result = c;
    return GSTAGE_OK;
}

/* Older versions of systemd, tmpwatch, and the purges of scratch file systems go by age alone. */
static void refresh_files(uv_timer_t *timer) {
    static const char *const endings[] = {"contact", "lock", "socket"};
    const node_lock *c = timer->data;
    for (size_t i = 0; i < LENGTH(endings); i++)
        utimensat(c->directory_fd, contact_file_name(c->directory, endings[i]).text, NULL,
                  AT_SYMLINK_NOFOLLOW);
}

void node_lock_keep_fresh(node_lock *c, uv_loop_t *loop) {
    uv_timer_init(loop, &c->refresh);
    c->refresh.data = c;
    uv_timer_start(&c->refresh, refresh_files, 0, REFRESH_MS);
}

void node_lock_release(node_lock *c) {
    if (!c)
        return;
    int emptied = open_lock_file(c, O_TRUNC);
    if (emptied >= 0)
        close(emptied);
    close(c->socket);
    free(c);
}
