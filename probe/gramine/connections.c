/* Tells which descriptors are accepted TCP connections, and when bytes reached them.
 *
 * A listening socket gets the option SO_TIMESTAMPNS, which its connections inherit. The kernel then
 * tells each read when its bytes arrived, so the wait in the socket is known. The option also marks
 * the sockets that a forked child is sent. The program cannot see it, since Gramine answers
 * getsockopt() itself, and drops what a read of a TCP socket gives besides its bytes. */
#include <netinet/in.h>
#include <stddef.h>

#include "requests.h"

/* Older kernel headers lack this one. */
#ifndef SO_COOKIE
#define SO_COOKIE 57
#endif

/* A connection's record is in one of this many places after the one that its cookie hashes to. */
#define MOST_TRIES 64
/* The two clocks are read one after the other, so their difference varies by less than this. */
#define CLOCK_STEP_NS 1000000

/* Each descriptor has one of these values. A connection has FIRST_CONNECTION plus its index. */
enum { UNEXAMINED, OTHER, LISTENER, FIRST_CONNECTION };
static uint16_t *by_fd;

bool connections_init(void) { return (by_fd = map_private(MAX_FDS * sizeof(*by_fd))); }

static bool is_followed(long fd) { return fd >= 0 && fd < MAX_FDS; }

/* Returns the value of a socket's option, or 0 if there is none. */
static uint64_t option_of(int fd, int name)
{
    uint64_t value = 0;
    socklen_t size = sizeof(value);
    SYS(SYS_getsockopt, fd, SOL_SOCKET, name, &value, &size);
    return value;
}

static uint64_t place_of(uint64_t cookie, uint64_t tries)
{
    return ((cookie * UINT64_C(0x9e3779b97f4a7c15) >> 40) + tries) % PROBE_CONNECTIONS;
}

/* Returns the index of the record for a socket's own port, or PROBE_PORTS if there is no room. */
static uint64_t find_port(int fd)
{
    /* An address of IPv4 has its port in the same place. */
    struct sockaddr_in6 address = {0};
    socklen_t size = sizeof(address);
    SYS(SYS_getsockname, fd, &address, &size);
    uint64_t number = __builtin_bswap16(address.sin6_port);
    for (uint64_t index = 0; number && index < PROBE_PORTS; index++) {
        struct probe_port *port = &shared->requests.ports[index];
        if (!LOAD(port->number))
            SWAP_IF(port->number, 0, number);
        if (LOAD(port->number) == number)
            return index;
    }
    return PROBE_PORTS;
}

static uint16_t add_connection(int fd, uint64_t cookie)
{
    uint64_t port = find_port(fd);
    for (uint64_t tries = 0; port < PROBE_PORTS && tries < MOST_TRIES; tries++) {
        uint64_t index = place_of(cookie, tries);
        struct probe_connection *connection = &shared->requests.connections[index];
        if (!SWAP_IF(connection->users, 0, 1))
            continue;
        /* If `users` were cleared too, even for a moment, another thread could claim the record. */
        const size_t kept = offsetof(struct probe_connection, is_reading);
        memset((uint8_t *)connection + kept, 0, sizeof(*connection) - kept);
        connection->request.port = port;
        STORE(connection->cookie, cookie);
        return FIRST_CONNECTION + index;
    }
    ADD(shared->requests.untimed_connections, 1);
    return OTHER;
}

/* The parent may have closed the connection by now, but its record stays until another needs it. */
static uint16_t join_connection(int fd, uint64_t cookie)
{
    for (uint64_t tries = 0; cookie && tries < MOST_TRIES; tries++) {
        uint64_t index = place_of(cookie, tries);
        struct probe_connection *connection = &shared->requests.connections[index];
        if (LOAD(connection->cookie) == cookie) {
            ADD(connection->users, 1);
            return FIRST_CONNECTION + index;
        }
    }
    return add_connection(fd, cookie);
}

/* Examines a descriptor that this process has not made, and so may have got from its parent. */
static uint16_t examine(int fd)
{
    if (!option_of(fd, SO_TIMESTAMPNS))
        return OTHER;
    if (option_of(fd, SO_ACCEPTCONN))
        return LISTENER;
    return join_connection(fd, option_of(fd, SO_COOKIE));
}

static uint16_t value_of(int fd)
{
    if (!is_followed(fd))
        return OTHER;
    if (LOAD(by_fd[fd]) == UNEXAMINED)
        STORE(by_fd[fd], examine(fd));
    return LOAD(by_fd[fd]);
}

static struct probe_connection *connection_with(uint16_t value)
{
    if (value < FIRST_CONNECTION)
        return NULL;
    return &shared->requests.connections[value - FIRST_CONNECTION];
}

void connections_listen(int fd)
{
    const int on = 1;
    if (!is_followed(fd) || SYS(SYS_setsockopt, fd, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof(on)))
        return;
    STORE(by_fd[fd], LISTENER);
    STORE(shared->requests.is_serving, true);
}

/* Gramine also accepts the pipes and the Unix sockets between its own processes. */
void connections_accept(int listener, long fd)
{
    if (!is_followed(fd))
        return;
    bool is_tcp = value_of(listener) == LISTENER;
    STORE(by_fd[fd], is_tcp ? add_connection(fd, option_of(fd, SO_COOKIE)) : OTHER);
}

void connections_rule_out(long fd)
{
    if (is_followed(fd))
        STORE(by_fd[fd], OTHER);
}

struct probe_connection *connections_find(int fd) { return connection_with(value_of(fd)); }

struct probe_connection *connections_close(int fd)
{
    if (!is_followed(fd))
        return NULL;
    struct probe_connection *connection = connection_with(LOAD(by_fd[fd]));
    STORE(by_fd[fd], UNEXAMINED);
    if (!connection)
        return NULL;
    /* The last user keeps the record until it has counted the last exchange. */
    for (uint64_t users; (users = LOAD(connection->users)) > 1;)
        if (SWAP_IF(connection->users, users, users - 1))
            return NULL;
    return connection;
}

/* The arguments of `recv` have these two fields, which Gramine leaves empty for a TCP socket. */
struct control_buffer {
    void *address;
    size_t size;
};

static struct control_buffer control_of(const struct served_call *call)
{
    return FIELD(struct control_buffer, call->arguments, setup.recv_control);
}

static void set_control(const struct served_call *call, struct control_buffer buffer)
{
    memcpy((uint8_t *)call->arguments + setup.recv_control, &buffer, sizeof(buffer));
}

void connections_ask_for_arrival(struct served_call *call)
{
    struct control_buffer given = control_of(call);
    call->asks_for_arrival = !given.address && !given.size;
    if (call->asks_for_arrival)
        set_control(call, (struct control_buffer){call->control, sizeof(call->control)});
}

/* The kernel's stamps are on the calendar's clock, which can be set. No time from before such a
 * step can be converted, so it is moved to the moment at which the step was noticed. */
static uint64_t on_monotonic_clock(struct timespec stamp, uint64_t read_ns)
{
    static uint64_t known_offset_ns, stepped_ns;
    struct timespec calendar;
    clock_gettime(CLOCK_REALTIME, &calendar);
    uint64_t time_ns = now_ns();
    uint64_t offset_ns = calendar.tv_sec * NS_PER_S + calendar.tv_nsec - time_ns;
    uint64_t known_ns = LOAD(known_offset_ns);
    /* A thread that loses its core between the two clocks gets an offset that is too low. */
    if (offset_ns < known_ns && known_ns - offset_ns <= time_ns - read_ns)
        offset_ns = known_ns;
    if (MAX(offset_ns, known_ns) - MIN(offset_ns, known_ns) > CLOCK_STEP_NS) {
        STORE(known_offset_ns, offset_ns);
        if (known_ns)
            STORE(stepped_ns, time_ns);
    }
    uint64_t arrival_ns = stamp.tv_sec * NS_PER_S + stamp.tv_nsec - offset_ns;
    return MIN(MAX(arrival_ns, LOAD(stepped_ns)), read_ns);
}

uint64_t connections_take_arrival(struct served_call *call, long result)
{
    if (!call->asks_for_arrival)
        return 0;
    set_control(call, (struct control_buffer){NULL, 0});
    struct cmsghdr header = FIELD(struct cmsghdr, call->control, 0);
    if (result <= 0 || header.cmsg_level != SOL_SOCKET || header.cmsg_type != SCM_TIMESTAMPNS)
        return 0;
    return on_monotonic_clock(FIELD(struct timespec, call->control, CMSG_LEN(0)), call->end_ns);
}
