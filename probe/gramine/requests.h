/* Times a server's requests from its reads and writes alone. requests_shared.h has the terms.
 *
 * Several threads and processes may use one connection, and there is no lock. None is needed where
 * the client waits for each reply: a write is noted before it is made, and a read after. Otherwise
 * a race can spoil the figures of that connection, but nothing else. */
#pragma once

#include <sys/socket.h>

#include "probe.h"

/* One OCALL of a server. The caller fills in the fields up to `start_ns`, and later `end_ns`. */
struct served_call {
    enum probe_role role;
    unsigned kind;
    void *arguments;
    struct probe_slot *slot;
    bool is_exitless;
    uint64_t file, start_ns, end_ns;
    struct probe_connection *connection; /* This is NULL unless it reads or writes one. */
    /* A write is part of the exchange with this number, whose reply had ended at this time. */
    uint64_t exchange, earlier_end_ns, earlier_write_ns;
    bool begins_reply, asks_for_arrival;
    uint64_t control[CMSG_SPACE(sizeof(struct timespec)) / sizeof(uint64_t)];
};

static inline uint64_t index_of(const struct probe_slot *slot) { return slot - shared->slots; }

static inline struct probe_port *port_of(const struct probe_connection *connection)
{
    return &shared->requests.ports[connection->request.port % PROBE_PORTS];
}

/* requests.c */
/* Returns whether the two functions below must be called around an OCALL of this kind. */
static inline bool requests_follow(unsigned kind)
{
    return LOAD(shared->requests.is_serving) || kind == setup.listen_kind;
}
void requests_before(struct served_call *call);
void requests_after(struct served_call *call, long result);

/* connections.c */
/* Returns false if there is no memory for the table of descriptors. */
bool connections_init(void);
/* Notes that a TCP socket is about to listen. */
void connections_listen(int fd);
void connections_accept(int listener, long fd);
/* Notes that a new descriptor is no connection, which saves asking the kernel. */
void connections_rule_out(long fd);
/* Returns the accepted connection of a descriptor, or NULL. */
struct probe_connection *connections_find(int fd);
/* Forgets a descriptor that is about to be closed. Returns its connection if no other process has
 * that. The caller must then set the connection's `users` to 0. */
struct probe_connection *connections_close(int fd);
/* The first is called before a read of a connection, and the second after it. That returns when
 * the bytes reached the socket, or 0 if it is unknown, and leaves the arguments as they were. */
void connections_ask_for_arrival(struct served_call *call);
uint64_t connections_take_arrival(struct served_call *call, long result);

/* exchanges.c */
/* Notes a read that gave bytes. They reached the socket at `arrival_ns`, if that is not 0. */
void exchanges_read(const struct served_call *call, uint64_t bytes, uint64_t arrival_ns);
void exchanges_before_write(struct served_call *call);
void exchanges_after_write(const struct served_call *call, long result);
void exchanges_close(struct probe_connection *connection);

/* sizes.c */
/* These look for TLS in the sizes of a read, or a write, that the connection's bytes include. */
void sizes_note_read(struct probe_connection *connection, uint64_t bytes);
void sizes_note_write(struct probe_connection *connection, uint64_t bytes);
void sizes_note_close(const struct probe_connection *connection);

/* http2.c */
/* Each of these looks for HTTP/2, and is called after its like above. */
void http2_note_read(struct probe_connection *connection, uint64_t bytes);
void http2_note_write(struct probe_connection *connection, uint64_t bytes);
void http2_note_close(struct probe_connection *connection);

/* slices.c */
struct period {
    uint64_t start_ns, end_ns;
};
/* Returns false if there is no memory for the table of threads. */
bool slices_init(void);
void slices_before(const struct served_call *call);
void slices_after(const struct served_call *call);
/* Returns the latest OCALL in which the slot's thread waited for events. */
struct period slices_last_wait(const struct probe_slot *slot);

/* holds.c */
/* Returns false if there is no memory for the table of threads. */
bool holds_init(void);
/* These are called around each OCALL of a thread in a run with stacks. */
void holds_before(const struct served_call *call);
void holds_after(const struct served_call *call);
/* Returns for how long sgxprof has held up the thread of a slot since that time. */
uint64_t holds_since(uint64_t slot_index, uint64_t time_ns);
