/* The contact directory, where each daemon leaves NODE.contact, NODE.socket and NODE.lock. */
#ifndef COMMON_OS_CONTACT_H
#define COMMON_OS_CONTACT_H

#include "common/text.h"
#include "common/util.h"

#include <limits.h>
#include <sys/un.h>

typedef struct contact_directory {
    char path[PATH_MAX];
    char node[100]; /* GSTAGE_NODE, or the host's name */
    char host[100];
} contact_directory;

/* A contact file has one `key = value` line for each field that is not empty. */
typedef struct contact {
    char id[17]; /* random, in hexadecimal: tells a daemon from the one before it */
    char node[100], host[100];
    /* tcp://ADDRESS:PORT,PORT,... Each port serves all purposes, and has a thread of its own. */
    char local[128];   /* for readers on its host */
    char store[17];    /* names the socket through which such readers map its store */
    char network[128]; /* for readers elsewhere */
    char writers[128]; /* ADDRESS:PORT, for writers elsewhere */
    char secret[65];
    char server_key[41], client_public_key[41], client_secret_key[41]; /* if `network` uses CURVE */
} contact;

typedef VECTOR(contact) contact_list;

/* Finds the directory's path and this node's name. With `given` NULL, the default path is used. */
gstage_status contact_locate(const char *given, contact_directory *directory, gstage_error *error);

/* Opens the directory, after making it if `create`. GSTAGE_NOT_FOUND if it is not there. It must
 * be the user's own, and writable by nobody else. */
gstage_status contact_open(const contact_directory *directory, bool create, int *fd,
                           gstage_error *error);

/* The name of this node's file with that suffix. */
phrase contact_file_name(const contact_directory *directory, const char *ending);

/* The address of this node's socket. It goes through the directory's descriptor, because the path
 * itself may be too long for a socket's address. */
struct sockaddr_un contact_socket_address(const contact_directory *directory, int fd);

gstage_status contact_parse(const char *text, size_t size, contact *result, gstage_error *error);
gstage_status contact_read(int directory_fd, const char *file, contact *result,
                           gstage_error *error);
gstage_status contact_write(const contact_directory *directory, int fd, const contact *value,
                            gstage_error *error);

/* Appends every daemon's contact. A missing directory has none. A file that is damaged or cannot be
 * read is passed over, so that it does not hide the other daemons. */
gstage_status contact_read_all(const contact_directory *directory, contact_list *list,
                               gstage_error *error);

/* For the end of a timeout's message: "; " and what is wrong with the first file that
 * contact_read_all passes over. Empty if there is none. */
phrase contact_describe_damage(const contact_directory *directory);

static inline uint64_t contact_id(const contact *value) {
    return strtoull(value->id, NULL, 16);
}

#endif
