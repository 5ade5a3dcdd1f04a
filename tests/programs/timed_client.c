/* Sends requests over the loopback, one at a time on each connection, and times them.
 *
 * Usage: timed_client PORT REQUESTS CONNECTIONS REQUEST ENDING. A reply is complete when it ends
 * with ENDING. It prints the median and the 99th percentile in seconds. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MOST_CONNECTIONS 64

static char reply[1 << 16];

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static long checked(long result)
{
    if (result < 0) {
        perror("timed_client");
        exit(1);
    }
    return result;
}

static int by_value(const void *left, const void *right)
{
    return (*(double *)left > *(double *)right) - (*(double *)left < *(double *)right);
}

int main(int argc, char **argv)
{
    if (argc != 6 || atoi(argv[3]) > MOST_CONNECTIONS)
        return 2;
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(atoi(argv[1])),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    long requests = atol(argv[2]), connections = atol(argv[3]), sent = 0, answered = 0;
    const char *request = argv[4], *ending = argv[5];
    long ending_size = strlen(ending);

    struct pollfd fds[MOST_CONNECTIONS];
    double sent_s[MOST_CONNECTIONS] = {0}, *times_s = calloc(requests, sizeof(*times_s));
    for (long i = 0; i < connections; i++) {
        fds[i] = (struct pollfd){.fd = socket(AF_INET, SOCK_STREAM, 0), .events = POLLIN};
        checked(connect(fds[i].fd, (struct sockaddr *)&address, sizeof(address)));
    }
    while (answered < requests) {
        for (long i = 0; i < connections && sent < requests; i++) {
            if (!sent_s[i]) {
                sent_s[i] = now_s();
                checked(write(fds[i].fd, request, strlen(request)));
                sent++;
            }
        }
        checked(poll(fds, connections, -1));
        for (long i = 0; i < connections; i++) {
            if (!fds[i].revents)
                continue;
            long size = checked(read(fds[i].fd, reply, sizeof(reply)));
            if (!size)
                return 1;
            if (size >= ending_size && !memcmp(reply + size - ending_size, ending, ending_size)) {
                times_s[answered++] = now_s() - sent_s[i];
                sent_s[i] = 0;
            }
        }
    }
    qsort(times_s, requests, sizeof(*times_s), by_value);
    printf("%.9f %.9f\n", times_s[(requests - 1) / 2], times_s[(99 * requests - 1) / 100]);
}
