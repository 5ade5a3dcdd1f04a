/* Loads a memcached on 127.0.0.1 with clients that each wait for a reply before they ask again.
 * One request in ten stores the client's key, and the others fetch it. Every reply is checked.
 * usage: clients PORT CLIENTS REQUESTS */
#include <arpa/inet.h>
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#define MAX_CLIENTS 1000
#define MAX_REQUESTS 1000000000
#define REQUESTS_PER_STORE 10
#define TIMEOUT_S 30
#define VALUE "0123456789abcdef0123456789abcdef"
#define TEXT_BYTES 128

struct client {
    pthread_t thread;
    int number;
    int socket;
    long requests;
    double waited_s;
};

static long number_up_to(long highest, const char *name, const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > highest)
        errx(2, "%s must be a number from 1 to %ld, and is '%s'", name, highest, text);
    return number;
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static int connect_to(int port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons(port),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    struct timeval timeout = {.tv_sec = TIMEOUT_S};
    int connection = socket(AF_INET, SOCK_STREAM, 0);
    if (connection < 0 || connect(connection, (struct sockaddr *)&address, sizeof address))
        err(1, "cannot connect to 127.0.0.1:%d", port);
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    return connection;
}

static void ask(struct client *client, const char *request, const char *expected)
{
    char reply[TEXT_BYTES];
    size_t expected_bytes = strlen(expected);
    double start_s = now_s();
    if (send(client->socket, request, strlen(request), MSG_NOSIGNAL) < 0)
        err(1, "cannot send a request");
    for (size_t received = 0; received < expected_bytes;) {
        ssize_t bytes = recv(client->socket, reply + received, expected_bytes - received, 0);
        if (bytes < 0)
            err(1, "no reply from memcached");
        if (bytes == 0)
            errx(1, "memcached closed a connection");
        received += bytes;
        if (memcmp(reply, expected, received))
            errx(1, "memcached gave a wrong reply. Does its -c allow this many clients?");
    }
    client->waited_s += now_s() - start_s;
}

static void *run_client(void *argument)
{
    struct client *client = argument;
    char store[TEXT_BYTES], fetch[TEXT_BYTES], fetched[TEXT_BYTES];
    int key = client->number;
    snprintf(store, sizeof store, "set key%d 0 0 %zu\r\n%s\r\n", key, strlen(VALUE), VALUE);
    snprintf(fetch, sizeof fetch, "get key%d\r\n", key);
    snprintf(fetched, sizeof fetched, "VALUE key%d 0 %zu\r\n%s\r\nEND\r\n", key, strlen(VALUE), VALUE);
    for (long request = 0; request < client->requests; request++) {
        if (request % REQUESTS_PER_STORE == 0)
            ask(client, store, "STORED\r\n");
        else
            ask(client, fetch, fetched);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    static struct client clients[MAX_CLIENTS];
    if (argc != 4)
        errx(2, "usage: clients PORT CLIENTS REQUESTS");
    int port = number_up_to(65535, "PORT", argv[1]);
    int count = number_up_to(MAX_CLIENTS, "CLIENTS", argv[2]);
    long requests = number_up_to(MAX_REQUESTS, "REQUESTS", argv[3]);

    for (int number = 0; number < count; number++) {
        clients[number].number = number;
        clients[number].socket = connect_to(port);
        clients[number].requests = requests / count + (number < requests % count);
    }
    for (int number = 0; number < count; number++) {
        if (pthread_create(&clients[number].thread, NULL, run_client, &clients[number]))
            errx(1, "cannot start a thread for each of %d clients", count);
    }
    double waited_s = 0;
    for (int number = 0; number < count; number++) {
        pthread_join(clients[number].thread, NULL);
        waited_s += clients[number].waited_s;
    }
    /* These two lines have the form of ab's, which sgxprof reads. */
    printf("Complete requests: %ld\n", requests);
    printf("Time per request: %.6f [ms] (mean)\n", 1e3 * waited_s / requests);
    return 0;
}
