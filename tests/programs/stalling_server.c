/* A server with a planted stall. Each request is a line, and is answered with "ok\n".
 *
 * Usage: stalling_server PORT STALL [MODEL]. One request in 500 has the STALL: none, sleep, compute,
 * writes, touch, fork, lock or fsync. The MODEL is a loop of poll() by default, and otherwise a
 * `thread` or a `child` for each connection. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAMED __attribute__((noipa))
#define STALL_US 40000
#define MOST_CLIENTS 64

static const char *stall;
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t compaction_wanted, compaction_begun;
static char table[8 << 20];
static volatile uint64_t sink;

static void check(long result)
{
    if (result < 0)
        abort();
}

#define SPIN(rounds)                                                                               \
    uint64_t value = sink;                                                                         \
    for (long round = 0; round < (rounds); round++)                                                \
        value = value * 6364136223846793005U + (value >> 33);                                      \
    sink = value

NAMED static void look_up(void) { SPIN(40000); }
NAMED static void renew_lease(void) { check(usleep(STALL_US)); }
NAMED static void collect_garbage(void) { SPIN(20000000); }

NAMED static void flush_log(void)
{
    for (int i = 0; i < 3000; i++)
        check(write(STDOUT_FILENO, "\n", 1));
}

NAMED static void rehash(void)
{
    volatile char *buckets = malloc(16 << 20);
    check(buckets ? buckets[0] = 1 : -1);
}

NAMED static void snapshot(void)
{
    pid_t child = fork();
    if (!child)
        _exit(0);
    check(child);
}

NAMED static void checkpoint(void)
{
    int fd = open("out/checkpoint", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    check(write(fd, table, sizeof(table)));
    check(fsync(fd));
    check(close(fd));
}

NAMED static void *compact(void *unused)
{
    while (!sem_wait(&compaction_wanted)) {
        pthread_mutex_lock(&table_lock);
        sem_post(&compaction_begun);
        check(usleep(STALL_US));
        pthread_mutex_unlock(&table_lock);
    }
    return unused;
}

NAMED static void update_table(void)
{
    sem_post(&compaction_wanted);
    sem_wait(&compaction_begun);
    pthread_mutex_lock(&table_lock);
    check(pthread_mutex_unlock(&table_lock));
}

static const struct {
    const char *name;
    void (*function)(void);
} stalls[] = {{"sleep", renew_lease}, {"compute", collect_garbage}, {"writes", flush_log},
              {"touch", rehash},      {"fork", snapshot},           {"lock", update_table},
              {"fsync", checkpoint}};

/* Returns 0 at the end of the connection. */
NAMED static int answer(int fd)
{
    static unsigned requests;
    char line[256];
    ssize_t size = read(fd, line, sizeof(line));
    if (size <= 0)
        return 0;
    if (line[size - 1] != '\n')
        return 1;
    look_up();
    if (__atomic_add_fetch(&requests, 1, __ATOMIC_RELAXED) % 500 == 0)
        for (size_t i = 0; i < sizeof(stalls) / sizeof(*stalls); i++)
            if (!strcmp(stall, stalls[i].name))
                stalls[i].function();
    return write(fd, "ok\n", 3) == 3;
}

static void *serve_one(void *fd)
{
    while (answer((intptr_t)fd))
        continue;
    close((intptr_t)fd);
    return NULL;
}

static void serve_all(int listener)
{
    struct pollfd fds[1 + MOST_CLIENTS] = {{.fd = listener, .events = POLLIN}};
    for (nfds_t count = 1; poll(fds, count, -1) >= 0;) {
        for (nfds_t i = count - 1; i > 0; i--) {
            if (fds[i].revents && !answer(fds[i].fd)) {
                close(fds[i].fd);
                fds[i] = fds[--count];
            }
        }
        if (fds[0].revents && count <= MOST_CLIENTS)
            fds[count++] = (struct pollfd){.fd = accept(listener, NULL, NULL), .events = POLLIN};
    }
}

int main(int argc, char **argv)
{
    const char *model = argc > 3 ? argv[3] : "poll";
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(atoi(argv[1])),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    pthread_t thread;
    stall = argv[2];
    sem_init(&compaction_wanted, 0, 0);
    sem_init(&compaction_begun, 0, 0);
    if (!strcmp(stall, "lock"))
        pthread_create(&thread, NULL, compact, NULL);
    check(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
    check(bind(listener, (struct sockaddr *)&address, sizeof(address)));
    check(listen(listener, MOST_CLIENTS));
    if (!strcmp(model, "poll"))
        serve_all(listener);
    for (intptr_t fd; (fd = accept(listener, NULL, NULL)) >= 0;) {
        if (!strcmp(model, "thread")) {
            pthread_create(&thread, NULL, serve_one, (void *)fd);
        } else if (fork()) {
            close(fd);
        } else {
            serve_one((void *)fd);
            _exit(0);
        }
    }
}
