/* The part of the shared memory in which the probe times a server's requests.
 *
 * A request is an exchange on an accepted TCP connection: the bytes that the server reads, and
 * those that it writes before it reads more. collectors/runtimes/gramine/probing/request_memory.py
 * declares the same layout. Times are on CLOCK_MONOTONIC, and no byte of a payload is kept. */
#pragma once

#include <stdint.h>

/* A histogram of requests has 16 bins for each doubling, up to 2^40 ns, which is 18 minutes. */
#define REQUEST_BINS_PER_DOUBLING 16
#define REQUEST_BINS (40 * REQUEST_BINS_PER_DOUBLING)
#define PROBE_CONNECTIONS 32768
#define PROBE_PORTS 64
#define PROBE_SLOW_REQUESTS 16384
#define PROBE_SLICES 65536

/* Only the whole run shows whether a port speaks TLS, so these are counted apart. */
enum exchange_kind {
    EXCHANGE_ORDINARY,
    EXCHANGE_OPENING,   /* It is a connection's first, and has the sizes of TLS's hellos. */
    EXCHANGE_HANDSHAKE, /* It has the sizes with which TLS ends a handshake or a connection. */
    EXCHANGE_UNCLEAR,   /* It may overlap another, its client paused, or it went on unasked. */
    EXCHANGE_KINDS,
};

struct probe_request {
    /* Its first byte came in, its first read returned, and its last byte went out. */
    uint64_t start_ns, read_ns, end_ns;
    uint64_t woken_ns; /* If it woke an idle thread, that thread ran again at this time. */
    uint64_t held_ns;  /* sgxprof held its threads for this much of its time. */
    uint64_t reader, writer; /* These are the indexes of thread slots. */
    uint64_t kind;
    uint64_t number; /* A connection's first exchange has the number 1. */
    uint64_t port;   /* This is an index into `ports`. */
    uint64_t is_paused; /* It is unclear, since its client paused before any reply. */
};

/* A reply may always go on, so an exchange is counted only at the next one or at the close. sgxprof
 * counts those that are still open in the end. */
struct probe_connection {
    uint64_t cookie;      /* This is the kernel's id of the socket, which a child finds it by. */
    uint64_t users;       /* This many processes have it. The record is free while none does. */
    uint64_t is_reading;  /* The present exchange has had no write yet. */
    uint64_t is_replying; /* It has had one, and has not been counted. */
    struct probe_request request;
    uint64_t bytes_in, bytes_out;
    /* The client has paused for `paused_ns` within this exchange. A further pause counts from
     * `heard_ns`. */
    uint64_t paused_ns, heard_ns;
    uint64_t write_ns;  /* The latest write began at this time. */
    uint64_t idle_ns;   /* The reply has paused for this long while the server waited for input. */
    uint64_t marked_ns; /* `request.held_ns` covers the time until this, */
    uint64_t marker;    /* and this slot's thread used the connection then. */
    uint64_t writes, written_bytes; /* It has had this many writes, and the last had this size. */
    uint64_t timed; /* This many of its exchanges have been counted, and were not unclear. */
    uint8_t is_http2, may_be_http2; /* It has shown a strong sign of HTTP/2, or a weak one. */
    uint8_t is_in_read, has_tried_to_read;
    uint8_t has_hello, reads_headers_apart, was_header, has_finished, has_just_finished;
    uint8_t is_tls_1_3, ends_with_alert, ends_with_goaways;
};

/* A slice ends with an OCALL that waits in one of these ways. */
enum slice_wait {
    SLICE_NONE,
    SLICE_EVENTS, /* It waits for any of several descriptors, or for a new connection. */
    SLICE_CLIENT, /* It reads from or writes to an accepted connection. */
    SLICE_LOCK,   /* It waits on a futex without a time limit, */
    SLICE_SLEEP,  /* or with one. */
    SLICE_IO,
};

/* A slice is a millisecond or more of one thread's time. Its tail is the OCALL, or the time between
 * two OCALLs, with which it passed that length. So whatever takes long is the tail of a slice. */
struct probe_slice {
    uint64_t start_ns, tail_ns, end_ns;
    uint64_t cpu_ns, held_ns;
    uint32_t host_ns; /* The OCALLs before the tail took this long. */
    uint32_t ocalls, traps, faults;
    uint32_t replies; /* The thread began this many replies. */
    uint32_t blocks; /* The thread gave up its core this often. */
    uint32_t pid;
    uint16_t slot, number; /* These are the slot's index, and its number in the enclave. */
    uint16_t file;
    uint8_t call; /* This is the kind + 1 of the OCALL in the tail, or 0. */
    uint8_t wait;
};

/* The exchanges on one listening port. */
struct probe_port {
    uint64_t number; /* The record is free while this is 0. */
    /* sgxprof writes these. An exchange that takes this long is listed as slow. */
    uint64_t slow_ns[EXCHANGE_KINDS];
    /* This many connections opened with the sizes of hellos, and this many of those went on as TLS
     * does. Both cover the whole run. */
    uint64_t hellos, tls_signs;
    uint64_t paused; /* This many of the unclear exchanges had a pause of the client. */
    uint64_t like_http2; /* This many of the others were on connections that may be HTTP/2. */
    uint64_t longest_ns[EXCHANGE_KINDS];
    uint64_t bins[EXCHANGE_KINDS][REQUEST_BINS];
};

struct probe_requests {
    uint64_t is_serving; /* Some process has listened on a TCP port. */
    /* sgxprof writes these. Only exchanges that start in the window count, which has no end while
     * `until_ns` is 0. With `keeps_slow`, there are slices, and slow exchanges are listed. */
    uint64_t since_ns, until_ns, keeps_slow;
    uint64_t untimed_connections; /* These found no room. */
    struct probe_port ports[PROBE_PORTS];
    /* These count all the entries that the two rings have ever been given. */
    uint64_t slow_count, slice_count;
    struct probe_slow_request {
        struct probe_request request;
        uint64_t serial; /* This is written last. The first entry has the serial 1. */
    } slow[PROBE_SLOW_REQUESTS];
    struct probe_slice slices[PROBE_SLICES];
    struct probe_connection connections[PROBE_CONNECTIONS];
};
