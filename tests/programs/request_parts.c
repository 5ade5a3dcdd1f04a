/* Drives the probe's timing of requests without a loader.
 *
 * `request_parts script STEP...` makes up the OCALLs of one connection, with times in µs:
 *   r:BYTES:ARRIVAL:TIME  a read, which gives nothing if BYTES is negative
 *   w:BYTES:TIME:END      a write, which fails if BYTES is negative
 *   p:0:TIME:END          a poll
 *   h:LENGTH:TIME:END     a hold between two OCALLs
 * It closes the connection, and prints the signs of TLS and the exchanges with a weak sign of
 * HTTP/2. Each further line has an exchange's kind and length.
 *
 * `request_parts sockets` serves real sockets, and prints each exchange's length likewise.
 * `request_parts cost` prints the nanoseconds that a request's OCALLs take without and with timing. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gramine/requests.h"

enum { LISTEN, RECV, SEND, OTHER };
struct probe_setup setup = {.listen_kind = LISTEN, .recv_kind = RECV, .send_kind = SEND};
struct probe_shared *shared;
struct probe_process *process;

struct arguments {
    int fd;
    void *control;
    size_t control_size;
};

static void print_exchanges(void)
{
    const struct probe_port *port = shared->requests.ports;
    printf("%" PRIu64 " %" PRIu64 "\n", port->tls_signs, port->like_http2);
    for (uint64_t index = 0; index < shared->requests.slow_count; index++) {
        const struct probe_request *request = &shared->requests.slow[index].request;
        printf("%" PRIu64 " %" PRIu64 "\n", request->kind,
               (request->end_ns - request->start_ns - request->held_ns) / 1000);
    }
}

static void script(char **steps)
{
    struct probe_connection *connection = shared->requests.connections;
    for (; *steps; steps++) {
        char step;
        long bytes, first, second;
        if (sscanf(*steps, "%c:%ld:%ld:%ld", &step, &bytes, &first, &second) != 4)
            abort();
        struct served_call call = {.slot = shared->slots,
                                   .connection = connection,
                                   .is_exitless = true,
                                   .start_ns = 1000 * (step == 'r' ? second : first),
                                   .end_ns = 1000 * second};
        if (step == 'r') {
            connection->has_tried_to_read = true;
            if (bytes > 0)
                exchanges_read(&call, bytes, 1000 * first);
        } else if (step == 'w') {
            exchanges_before_write(&call);
            exchanges_after_write(&call, bytes);
        } else if (step == 'p') {
            call.role = PROBE_WAITS;
            slices_after(&call);
        } else {
            holds_after(&(struct served_call){.slot = call.slot, .end_ns = call.start_ns});
            call.slot->base.held_ns += 1000 * bytes;
            holds_before(&(struct served_call){.slot = call.slot, .start_ns = call.end_ns});
        }
    }
    exchanges_close(connection);
    print_exchanges();
}

static bool is_timing = true;

/* Makes an OCALL as the loader does, with the probe around it. */
static long ocall(enum probe_role role, unsigned kind, int fd)
{
    char bytes[16] = "";
    struct arguments arguments = {.fd = fd};
    struct served_call call = {.role = role,
                               .kind = kind,
                               .arguments = &arguments,
                               .slot = shared->slots,
                               .start_ns = now_ns()};
    if (is_timing)
        requests_before(&call);
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, sizeof(bytes)},
                             .msg_iovlen = 1,
                             .msg_control = arguments.control,
                             .msg_controllen = arguments.control_size};
    long result = 0;
    if (kind == LISTEN)
        result = listen(fd, 8);
    else if (kind == RECV)
        result = recvmsg(fd, &message, 0);
    else if (kind == SEND)
        result = sendmsg(fd, &message, 0);
    else if (role == PROBE_ACCEPTS)
        result = accept(fd, NULL, NULL);
    else if (role == PROBE_CLOSES)
        result = close(fd);
    else if (role == PROBE_WAITS)
        result = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1);
    call.end_ns = now_ns();
    if (is_timing)
        requests_after(&call, result);
    if (result < 0 || arguments.control || arguments.control_size)
        abort();
    return result;
}

static int listening(struct sockaddr_in *address_ret)
{
    socklen_t size = sizeof(*address_ret);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    *address_ret = (struct sockaddr_in){.sin_family = AF_INET,
                                        .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    if (bind(fd, (struct sockaddr *)address_ret, size) ||
        getsockname(fd, (struct sockaddr *)address_ret, &size))
        abort();
    ocall(PROBE_ON_FD, LISTEN, fd);
    return fd;
}

static int connected(const struct sockaddr_in *address)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(fd, (const struct sockaddr *)address, sizeof(*address)))
        abort();
    return fd;
}

static void ask(int client)
{
    if (write(client, "?", 1) != 1)
        abort();
}

/* The kernel takes a moment to begin stamping packets. */
static void wait_for_stamps(int listener, const struct sockaddr_in *address)
{
    int client = connected(address), fd = accept(listener, NULL, NULL);
    for (bool is_stamped = false; !is_stamped; usleep(1000)) {
        char byte;
        uint64_t control[8];
        struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                                 .msg_iovlen = 1,
                                 .msg_control = control,
                                 .msg_controllen = sizeof(control)};
        ask(client);
        if (recvmsg(fd, &message, 0) != 1)
            abort();
        is_stamped = CMSG_FIRSTHDR(&message);
    }
    close(fd);
    close(client);
}

static void read_and_reply(int fd)
{
    ocall(PROBE_READS, RECV, fd);
    ocall(PROBE_WRITES, SEND, fd);
}

static void sockets(void)
{
    struct sockaddr_in address;
    int listener = listening(&address), pair[2];
    wait_for_stamps(listener, &address);

    /* The first request waits in the socket for 100 ms before it is even accepted. */
    ask(connected(&address));
    usleep(100000);
    int fd = ocall(PROBE_ACCEPTS, OTHER, listener);
    read_and_reply(fd);
    ocall(PROBE_CLOSES, OTHER, fd);

    /* A Unix socket gets the same descriptor, and has no requests. */
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) || pair[0] != fd)
        abort();
    ask(pair[1]);
    read_and_reply(fd);
    ocall(PROBE_CLOSES, OTHER, fd);

    /* The second is read here, and answered 200 ms later under another number, as by a child. */
    ask(connected(&address));
    fd = ocall(PROBE_ACCEPTS, OTHER, listener);
    ocall(PROBE_READS, RECV, fd);
    int inherited = dup(fd);
    ocall(PROBE_CLOSES, OTHER, fd);
    usleep(200000);
    ocall(PROBE_WRITES, SEND, inherited);
    ocall(PROBE_CLOSES, OTHER, inherited);
    print_exchanges();
}

/* A request has the OCALLs that Redis makes: a poll, a read, a write and some for the time. */
static double request_ns(int client, int fd)
{
    enum { REQUESTS = 200, TIME_QUERIES = 6 };
    char reply[16];
    uint64_t start_ns = now_ns();
    for (int request = 0; request < REQUESTS; request++) {
        ask(client);
        ocall(PROBE_WAITS, OTHER, fd);
        for (int query = 0; query < TIME_QUERIES; query++)
            ocall(PROBE_NEVER_WAITS, OTHER, 0);
        read_and_reply(fd);
        if (read(client, reply, sizeof(reply)) <= 0)
            abort();
    }
    return (double)(now_ns() - start_ns) / REQUESTS;
}

static void cost(void)
{
    struct sockaddr_in address;
    int clients[2], fds[2];
    shared->requests.ports->slow_ns[EXCHANGE_ORDINARY] = UINT64_MAX;
    for (int side = 0; side < 2; side++) {
        is_timing = side;
        int listener = listening(&address);
        clients[side] = connected(&address);
        fds[side] = ocall(PROBE_ACCEPTS, OTHER, listener);
    }
    for (int round = 0; round < 400; round++) {
        is_timing = round % 2;
        printf("%.0f%c", request_ns(clients[is_timing], fds[is_timing]), is_timing ? '\n' : ' ');
    }
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    bool is_script = !strcmp(argv[1], "script");
    setup.takes_stacks = is_script; /* Only a script has holds. */
    setup.recv_control = offsetof(struct arguments, control);
    if (!(shared = map_private(sizeof(*shared))) || !requests_init())
        return 1;
    process = shared->processes;
    shared->slots->base.tid = 1;
    shared->requests.keeps_slow = true;
    if (is_script)
        script(argv + 2);
    else if (!strcmp(argv[1], "sockets"))
        sockets();
    else
        cost();
}
