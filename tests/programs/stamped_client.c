/* Sends requests over the loopback, one at a time on one connection, with the kernel's own stamps.
 *
 * Usage: stamped_client PORT REQUESTS REQUEST ENDING CPU. A reply is complete when it ends with
 * ENDING, and the client moves to the CPU. With the PORT 0 it asks an echo server of its own, which
 * stays where it was started, and gives the time of the loopback.
 *
 * It prints a line for each request, with four times in nanoseconds on the calendar's clock: the
 * client began to write, the request left, the last of the reply arrived, the client had read it. */
#include <arpa/inet.h>
#include <linux/net_tstamp.h>
#include <poll.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct times {
    long began_ns, left_ns, arrived_ns, read_ns;
};

static char reply[1 << 16];

static long checked(long result)
{
    if (result < 0) {
        perror("stamped_client");
        exit(1);
    }
    return result;
}

static long nanoseconds(struct timespec time) { return time.tv_sec * 1000000000 + time.tv_nsec; }

static long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return nanoseconds(now);
}

static void start_echo(struct sockaddr_in *address)
{
    socklen_t size = sizeof(*address);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    checked(bind(listener, (struct sockaddr *)address, size));
    checked(getsockname(listener, (struct sockaddr *)address, &size));
    checked(listen(listener, 1));
    if (checked(fork()))
        return;
    struct pollfd client = {.fd = accept(listener, NULL, NULL), .events = POLLIN};
    for (long size; poll(&client, 1, -1) > 0 && (size = read(client.fd, reply, sizeof(reply))) > 0;)
        checked(write(client.fd, reply, size));
    _exit(0);
}

static void move_to(int cpu)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    checked(sched_setaffinity(0, sizeof(cpus), &cpus));
}

/* Reads into `reply`, and returns the number of bytes. It exits if they have no stamp. */
static long receive(int fd, int flags, long *stamp_ns_ret)
{
    long control[32];
    struct msghdr message = {.msg_iov = &(struct iovec){reply, sizeof(reply)},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    long size = checked(recvmsg(fd, &message, flags));
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (!header || header->cmsg_type != SO_TIMESTAMPING) {
        fputs("stamped_client: the server has closed, or the kernel gave no stamp\n", stderr);
        exit(1);
    }
    *stamp_ns_ret = nanoseconds(*(struct timespec *)CMSG_DATA(header));
    return size;
}

static bool ends_with(long size, const char *ending)
{
    long ending_size = strlen(ending);
    return size >= ending_size && !memcmp(reply + size - ending_size, ending, ending_size);
}

static struct times ask(int fd, const char *request, const char *ending)
{
    struct times times = {.began_ns = now_ns()};
    checked(write(fd, request, strlen(request)));
    while (!ends_with(receive(fd, 0, &times.arrived_ns), ending))
        continue;
    times.read_ns = now_ns();
    receive(fd, MSG_ERRQUEUE, &times.left_ns);
    return times;
}

int main(int argc, char **argv)
{
    if (argc != 6)
        return 2;
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(atoi(argv[1])),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    long requests = atol(argv[2]);
    const char *request = argv[3], *ending = address.sin_port ? argv[4] : request;
    if (!address.sin_port)
        start_echo(&address);
    move_to(atoi(argv[5]));

    int fd = socket(AF_INET, SOCK_STREAM, 0);
    const int stamps = SOF_TIMESTAMPING_TX_SOFTWARE | SOF_TIMESTAMPING_RX_SOFTWARE |
                       SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_OPT_TSONLY;
    checked(setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPING, &stamps, sizeof(stamps)));
    checked(connect(fd, (struct sockaddr *)&address, sizeof(address)));
    /* The kernel takes a moment to begin stamping packets. */
    usleep(50000);

    struct times *all = calloc(requests, sizeof(*all));
    for (long i = 0; i < requests; i++)
        all[i] = ask(fd, request, ending);
    for (struct times *times = all; times < all + requests; times++)
        printf("%ld %ld %ld %ld\n", times->began_ns, times->left_ns, times->arrived_ns,
               times->read_ns);
}
