/* Makes a known number of calls of one kind, for Occlum to turn into OCALLs.
 *
 * Usage: occlum_calls KIND COUNT [FILE]. It prints "done" only if every call succeeded. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define THREADS 4

static long count, spinning;
static char block[4096];

static void require(int condition, const char *what)
{
    if (!condition) {
        perror(what);
        exit(1);
    }
}

static void *yield(void *unused)
{
    for (long i = 0; i < count; i++)
        sched_yield();
    return unused;
}

static void yield_in_threads(void)
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        require(!pthread_create(&threads[i], NULL, yield, NULL), "pthread_create");
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void write_file(const char *path, ssize_t size)
{
    int fd = open(path, O_CREAT | O_WRONLY | O_TRUNC, 0600);
    for (long i = 0; i < count; i++)
        require(write(fd, block, size) == size, path);
    require(!close(fd), path);
}

static void reread_file(const char *path)
{
    int fd = open(path, O_RDONLY);
    for (long i = 0; i < count; i++) {
        require(!lseek(fd, 0, SEEK_SET), path);
        ssize_t size;
        while ((size = read(fd, block, sizeof(block))))
            require(size > 0, path);
    }
}

static void send_to_itself(void)
{
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *address = (struct sockaddr *)&own;
    socklen_t size = sizeof(own);
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    require(!bind(fd, address, size) && !getsockname(fd, address, &size), "bind");
    for (long i = 0; i < count; i++)
        require(sendto(fd, block, 8, 0, address, size) == 8 && recv(fd, block, 8, 0) == 8, "send");
}

static void *spin(void *unused)
{
    __atomic_fetch_add(&spinning, 1, __ATOMIC_RELAXED);
    for (volatile unsigned long rounds = 0;; rounds++)
        continue;
    return unused;
}

/* Occlum can end a thread that makes no system call only by interrupting it. */
static void leave_threads_spinning(void)
{
    pthread_t thread;
    for (long i = 0; i < count; i++)
        require(!pthread_create(&thread, NULL, spin, NULL), "pthread_create");
    while (__atomic_load_n(&spinning, __ATOMIC_RELAXED) < count)
        usleep(1000);
}

int main(int argc, char **argv)
{
    require(argc >= 3, "arguments");
    const char *kind = argv[1];
    count = atol(argv[2]);
    if (!strcmp(kind, "yield"))
        yield_in_threads();
    else if (!strcmp(kind, "append"))
        write_file(argv[3], 8);
    else if (!strcmp(kind, "fill"))
        write_file(argv[3], sizeof(block));
    else if (!strcmp(kind, "reread"))
        reread_file(argv[3]);
    else if (!strcmp(kind, "send"))
        send_to_itself();
    else if (!strcmp(kind, "spin"))
        leave_threads_spinning();
    const char *preloaded = getenv("LD_PRELOAD");
    printf("done%s\n", preloaded ? preloaded : "");
    return 0;
}
