#include "common/os/contact.h"

#include "common/error.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <strings.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_FILE_SIZE = 8192 };

#define FIELD(name) {#name, offsetof(contact, name), sizeof(((contact *)0)->name)}

static const struct field {
    const char *key;
    size_t offset, size;
} fields[] = {
    FIELD(id),
    FIELD(node),
    FIELD(host),
    FIELD(local),
    FIELD(network),
    FIELD(writers),
    FIELD(secret),
    FIELD(server_key),
    FIELD(client_public_key),
    FIELD(client_secret_key),
    FIELD(store),
};

static const char *environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_plain_word(const char *text) {
    for (const char *c = text; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("._-", *c))
            return false;
    return *text != '.' && strlen(text) <= 64;
}

gstage_status contact_locate(const char *given, contact_directory *directory, gstage_error *error) {
    *directory = (contact_directory){0};
    const char *path = given && *given ? given : environment("GSTAGE_DIR");
    const char *job = environment("SLURM_JOB_ID");
    const char *home = environment("HOME");
    int length;
    char here[PATH_MAX] = ""; /* The path is made absolute, as the program may call chdir. */
    if (path && *path != '/' && !getcwd(here, sizeof here))
        return FAIL_ERRNO(error, "cannot find the working directory");
    if (path)
        length = snprintf(directory->path, PATH_MAX, "%s%s%s", here, *here ? "/" : "", path);
    else if (job && home && is_plain_word(job))
        length = snprintf(directory->path, PATH_MAX, "%s/.gstage/job-%s", home, job);
    else
        length = snprintf(directory->path, PATH_MAX, "/tmp/gstage-%u", (unsigned)geteuid());
    if (length >= PATH_MAX)
        return FAIL(error, GSTAGE_INVALID, "the contact directory's path is too long");
    if (gethostname(directory->host, sizeof directory->host - 1))
        return FAIL_ERRNO(error, "cannot get the host's name");
    const char *node = environment("GSTAGE_NODE");
    node = node ? node : directory->host;
    if (!is_plain_word(node))
        return FAIL(error, GSTAGE_INVALID,
                    "the node name %s must be up to 64 letters, digits, '.', '_' and '-'; set "
                    "GSTAGE_NODE to one that is",
                    text_quote(node).text);
    memcpy(directory->node, node, strlen(node));
    return GSTAGE_OK;
}

/* Makes the path's directories. A failure is reported later, when the last one is opened. */
static void make_directories(const char *path) {
    char prefix[PATH_MAX];
    for (size_t end = 1; path[end - 1]; end++) {
        if (path[end] == '/' || !path[end]) {
            snprintf(prefix, sizeof prefix, "%.*s", (int)end, path);
            mkdir(prefix, 0700);
        }
    }
}

gstage_status contact_open(const contact_directory *directory, bool create, int *fd,
                           gstage_error *error) {
    if (create)
        make_directories(directory->path);
    int opened = open(directory->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (opened < 0 && errno == ENOENT && !create)
        return FAIL(error, GSTAGE_NOT_FOUND, "the contact directory %s does not exist",
                    text_quote(directory->path).text);
    if (opened < 0)
        return FAIL_ERRNO(error, "cannot %s the contact directory %s", create ? "make" : "open",
                          text_quote(directory->path).text);
    struct stat about;
    if (fstat(opened, &about) || about.st_uid != geteuid() || (about.st_mode & S_IWOTH)) {
        close(opened);
        return FAIL(error, GSTAGE_REFUSED,
                    "the contact directory %s belongs to another user, or anyone can write to it; "
                    "set GSTAGE_DIR to a directory of your own",
                    text_quote(directory->path).text);
    }
    *fd = opened;
    return GSTAGE_OK;
}

phrase contact_file_name(const contact_directory *directory, const char *ending) {
    phrase name;
    snprintf(name.text, sizeof name.text, "%s.%s", directory->node, ending);
    return name;
}

struct sockaddr_un contact_socket_address(const contact_directory *directory, int fd) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%.64s.socket", fd,
             directory->node);
    return address;
}

static void trim(const char **start, const char **end) {
    while (*start < *end && isspace((unsigned char)**start))
        ++*start;
    while (*start < *end && isspace((unsigned char)(*end)[-1]))
        --*end;
}

static bool parse_line(const char *key, const char *end, contact *result) {
    trim(&key, &end);
    if (key == end || *key == '#')
        return true;
    const char *key_end = memchr(key, '=', (size_t)(end - key));
    if (!key_end)
        return false;
    const char *value = key_end + 1;
    trim(&key, &key_end);
    trim(&value, &end);
    for (const struct field *f = fields; f < fields + LENGTH(fields); f++) {
        if (strlen(f->key) != (size_t)(key_end - key) || strncasecmp(f->key, key, strlen(f->key)))
            continue;
        for (const char *c = value; c < end; c++)
            if (*c <= ' ' || *c > '~')
                return false;
        return (size_t)snprintf((char *)result + f->offset, f->size, "%.*s", (int)(end - value),
                                value) < f->size;
    }
    return true;
}

static bool is_address_or_empty(const char *text) {
    return !*text || !strncmp(text, "tcp://", 6);
}

/* The secret and the keys are written after the addresses, so a file that was cut short lacks them.
 */
static gstage_status check_fields(const contact *found, gstage_error *error) {
    if (!contact_id(found) || !found->node[0] || (!found->local[0] && !found->network[0]))
        return FAIL(error, GSTAGE_INVALID, "it lacks an id, a node or an address");
    if (!is_address_or_empty(found->local) || !is_address_or_empty(found->network))
        return FAIL(error, GSTAGE_INVALID, "an address does not start with tcp://");
    size_t key_digits = strlen(found->server_key) + strlen(found->client_public_key) +
                        strlen(found->client_secret_key);
    if (found->server_key[0] ? key_digits != 3 * (sizeof found->server_key - 1) : !found->secret[0])
        return FAIL(error, GSTAGE_INVALID, "it lacks its secret, or a part of its keys");
    return GSTAGE_OK;
}

gstage_status contact_parse(const char *text, size_t size, contact *result, gstage_error *error) {
    contact found = {0};
    const char *end = text + size;
    if (size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3))
        text += 3;
    for (int line = 1; text < end; line++) {
        const char *newline = memchr(text, '\n', (size_t)(end - text));
        if (!parse_line(text, newline ? newline : end, &found))
            return FAIL(error, GSTAGE_INVALID, "line %d is not a valid `key = value`", line);
        text = newline ? newline + 1 : end;
    }
    TRY(check_fields(&found, error));
    *result = found;
    return GSTAGE_OK;
}

gstage_status contact_read(int directory_fd, const char *file, contact *result,
                           gstage_error *error) {
    int fd = openat(directory_fd, file, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 && (errno == ENOENT || errno == ESTALE))
        return FAIL(error, GSTAGE_NOT_FOUND, "there is no contact file %s", text_quote(file).text);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
        return FAIL_ERRNO(error, "cannot open the contact file %s", text_quote(file).text);
    if (fd < 0)
        return FAIL(error, GSTAGE_INVALID, "contact file %s: %s", text_quote(file).text,
                    strerror(errno));
    char text[MAX_FILE_SIZE + 1];
    struct stat about;
    bool is_own = !fstat(fd, &about) && about.st_uid == geteuid();
    ssize_t size = read(fd, text, sizeof text);
    close(fd);
    gstage_error cause = {.text = "it is unreadable, another user's, or larger than 8 KiB"};
    if (!is_own || size < 0 || size > MAX_FILE_SIZE ||
        contact_parse(text, (size_t)size, result, &cause))
        return FAIL(error, GSTAGE_INVALID, "contact file %s: %.200s", text_quote(file).text,
                    cause.text);
    return GSTAGE_OK;
}

gstage_status contact_write(const contact_directory *directory, int fd, const contact *value,
                            gstage_error *error) {
    phrase draft = contact_file_name(directory, "draft");
    unlinkat(fd, draft.text, 0);
    int file = openat(fd, draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool written = file >= 0;
    for (const struct field *f = fields; written && f < fields + LENGTH(fields); f++) {
        const char *text = (const char *)value + f->offset;
        written = !*text || dprintf(file, "%s = %s\n", f->key, text) > 0;
    }
    written = file >= 0 && !close(file) && written;
    if (!written || renameat(fd, draft.text, fd, contact_file_name(directory, "contact").text))
        return FAIL_ERRNO(error, "cannot write a contact file in %s",
                          text_quote(directory->path).text);
    return GSTAGE_OK;
}

/* `damage` is set to what is wrong with the first file that cannot be used. */
static gstage_status read_directory(const contact_directory *directory, contact_list *list,
                                    gstage_error *damage, gstage_error *error) {
    int fd;
    gstage_status status = contact_open(directory, false, &fd, error);
    if (status)
        return status == GSTAGE_NOT_FOUND ? GSTAGE_OK : status;
    DIR *listing = fdopendir(fd);
    if (!listing) {
        close(fd);
        return FAIL_MEMORY(error);
    }
    for (struct dirent *entry; !status && (entry = readdir(listing));) {
        const char *ending = strrchr(entry->d_name, '.');
        if (!ending || strcmp(ending, ".contact") != 0 || entry->d_name[0] == '.')
            continue;
        contact found;
        gstage_error cause;
        gstage_status outcome = contact_read(fd, entry->d_name, &found, &cause);
        if (outcome == GSTAGE_SYSTEM_ERROR)
            status = FAIL(error, outcome, "%s", cause.text);
        else if (outcome == GSTAGE_INVALID && !damage->status)
            *damage = cause;
        else if (!outcome && !VECTOR_PUSH(list, found))
            status = FAIL_MEMORY(error);
    }
    closedir(listing);
    return status;
}

gstage_status contact_read_all(const contact_directory *directory, contact_list *list,
                               gstage_error *error) {
    return read_directory(directory, list, &(gstage_error){0}, error);
}

phrase contact_describe_damage(const contact_directory *directory) {
    contact_list unused = {0};
    gstage_error damage = {0};
    read_directory(directory, &unused, &damage, NULL);
    free(unused.items);
    phrase result = {""};
    if (damage.status)
        snprintf(result.text, sizeof result.text, "; passed over the %.300s", damage.text);
    return result;
}
