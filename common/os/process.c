#include "common/os/process.h"

#include <pthread.h>
#include <unistd.h>

static pid_t id;

static void note_id(void) {
    id = getpid();
}

__attribute__((constructor)) static void follow_forks(void) {
    note_id();
    pthread_atfork(NULL, NULL, note_id);
}

pid_t process_id(void) {
    return id;
}
