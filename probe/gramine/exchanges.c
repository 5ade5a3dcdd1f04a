/* Divides the reads and writes of each connection into exchanges, and counts how long those took. */
#include "requests.h"

/* A kernel takes up to this long to wake an idle thread. That much counts as the network's time. */
#define WAKING_NS 100000
/* A reply of up to this size fits into a socket's buffer, so its last write does not wait. Its time
 * ends as that write begins, since the client may have the bytes well before the write returns. */
#define BUFFERED_BYTES 65536
/* What a server writes after it has waited this long for input may be no part of its reply. */
#define UNASKED_NS 50000000
/* Bytes that arrive this much later may be a new request after a message that gets no reply. */
#define PAUSE_NS 1000000

static unsigned request_bin_of(uint64_t duration_ns)
{
    duration_ns = MAX(duration_ns, REQUEST_BINS_PER_DOUBLING);
    unsigned doublings = 63 - __builtin_clzll(duration_ns);
    unsigned part = (duration_ns >> (doublings - 4)) % REQUEST_BINS_PER_DOUBLING;
    return MIN(REQUEST_BINS_PER_DOUBLING * doublings + part, REQUEST_BINS - 1);
}

static void list_as_slow(const struct probe_request *request)
{
    uint64_t index = ADD(shared->requests.slow_count, 1);
    struct probe_slow_request *entry = &shared->requests.slow[index % PROBE_SLOW_REQUESTS];
    entry->request = *request;
    STORE(entry->serial, index + 1);
}

static void count_exchange(struct probe_connection *connection)
{
    struct probe_requests *totals = &shared->requests;
    const struct probe_request *request = &connection->request;
    uint64_t until_ns = LOAD(totals->until_ns);
    connection->is_replying = false;
    if (request->start_ns < LOAD(totals->since_ns) || (until_ns && request->start_ns >= until_ns))
        return;
    uint64_t free_start_ns = request->start_ns + request->held_ns;
    uint64_t duration_ns = MAX(request->end_ns, free_start_ns) - free_start_ns;
    uint64_t kind = request->kind % EXCHANGE_KINDS;
    struct probe_port *port = port_of(connection);
    if (request->is_paused)
        ADD(port->paused, 1);
    if (kind != EXCHANGE_UNCLEAR) {
        connection->timed++;
        if (connection->may_be_http2)
            ADD(port->like_http2, 1);
    }
    ADD(port->bins[kind][request_bin_of(duration_ns)], 1);
    for (uint64_t longest_ns; (longest_ns = LOAD(port->longest_ns[kind])) < duration_ns;)
        SWAP_IF(port->longest_ns[kind], longest_ns, duration_ns);
    if (totals->keeps_slow && duration_ns >= LOAD(port->slow_ns[kind]))
        list_as_slow(request);
}

/* Brings the request's time in holds up to date. If another thread has taken the connection over,
 * the moment of that is unknown, so the one that was held for longer counts. */
static void add_holds(const struct served_call *call, uint64_t time_ns)
{
    struct probe_connection *connection = call->connection;
    uint64_t own = index_of(call->slot);
    if (setup.takes_stacks) {
        uint64_t own_ns = holds_since(own, connection->marked_ns);
        uint64_t earlier_ns = holds_since(connection->marker, connection->marked_ns);
        connection->request.held_ns += MAX(own_ns, earlier_ns);
    }
    connection->marked_ns = time_ns;
    connection->marker = own;
}

static void set_start(const struct served_call *call, uint64_t arrival_ns)
{
    struct probe_connection *connection = call->connection;
    struct probe_request *request = &connection->request;
    struct period wait = slices_last_wait(call->slot);
    if (arrival_ns >= call->start_ns)
        wait = (struct period){call->start_ns, call->end_ns};
    bool has_woken = wait.start_ns <= arrival_ns && arrival_ns <= wait.end_ns;
    request->start_ns = has_woken ? MIN(wait.end_ns, arrival_ns + WAKING_NS) : arrival_ns;
    request->woken_ns = has_woken ? wait.end_ns : 0;
    request->read_ns = call->end_ns;
    request->reader = index_of(call->slot);
    request->held_ns = 0;
    request->is_paused = false;
    connection->paused_ns = 0;
    connection->marked_ns = request->start_ns;
    connection->marker = request->reader;
}

static void begin_exchange(const struct served_call *call, uint64_t arrival_ns)
{
    struct probe_connection *connection = call->connection;
    struct probe_request *request = &connection->request;
    /* A client of TLS sends its first request without waiting for the tickets of its session. */
    bool overlaps = connection->is_replying && arrival_ns < connection->write_ns &&
                    request->kind != EXCHANGE_HANDSHAKE;
    if (overlaps)
        request->kind = EXCHANGE_UNCLEAR;
    if (connection->is_replying)
        count_exchange(connection);
    request->kind = overlaps || connection->is_http2 ? EXCHANGE_UNCLEAR : EXCHANGE_ORDINARY;
    request->number++;
    connection->bytes_in = connection->bytes_out = connection->idle_ns = 0;
    connection->is_reading = true;
    set_start(call, arrival_ns);
}

void exchanges_read(const struct served_call *call, uint64_t bytes, uint64_t arrival_ns)
{
    struct probe_connection *connection = call->connection;
    if (!arrival_ns)
        arrival_ns = call->end_ns;
    if (!connection->is_reading) {
        begin_exchange(call, arrival_ns);
    } else if (connection->has_just_finished) {
        /* The end of the handshake got no answer, and the first request begins only here. */
        connection->request.kind = EXCHANGE_ORDINARY;
        set_start(call, arrival_ns);
    } else {
        connection->paused_ns += arrival_ns - MIN(connection->heard_ns, arrival_ns);
    }
    add_holds(call, call->end_ns);
    connection->bytes_in += bytes;
    /* The rest of a long request may be unable to arrive until the server has made room for it. */
    connection->heard_ns = connection->bytes_in < BUFFERED_BYTES ? arrival_ns : call->end_ns;
    sizes_note_read(connection, bytes);
    http2_note_read(connection, bytes);
}

void exchanges_before_write(struct served_call *call)
{
    struct probe_connection *connection = call->connection;
    struct probe_request *request = &connection->request;
    /* A server that speaks first answers no request. */
    if (!connection->is_reading && !connection->is_replying)
        return;
    call->begins_reply = connection->is_reading;
    call->exchange = request->number;
    call->earlier_end_ns = request->end_ns;
    call->earlier_write_ns = connection->write_ns;
    bool has_waited = connection->has_tried_to_read ||
                      slices_last_wait(call->slot).start_ns > connection->write_ns;
    if (connection->is_replying && has_waited && connection->bytes_out < BUFFERED_BYTES)
        connection->idle_ns += call->start_ns - MIN(connection->write_ns, call->start_ns);
    connection->has_tried_to_read = connection->is_in_read;
    add_holds(call, call->start_ns);
    request->writer = index_of(call->slot);
    request->end_ns = connection->write_ns = call->start_ns;
    connection->is_replying = true;
    connection->is_reading = false;
}

void exchanges_after_write(const struct served_call *call, long result)
{
    struct probe_connection *connection = call->connection;
    struct probe_request *request = &connection->request;
    /* Another thread may have read the next request already. */
    if (!connection->is_replying || request->number != call->exchange)
        return;
    bool is_first = !connection->bytes_out;
    if (result > 0) {
        connection->bytes_out += result;
        sizes_note_write(connection, result);
        http2_note_write(connection, result);
        request->is_paused =
            connection->paused_ns >= PAUSE_NS && request->kind != EXCHANGE_HANDSHAKE;
        if (request->is_paused)
            request->kind = EXCHANGE_UNCLEAR;
    }
    if (result <= 0 && is_first) {
        connection->is_reading = true;
        connection->is_replying = false;
    } else if (result <= 0 || (connection->ends_with_alert && !is_first)) {
        /* This write is no part of the reply. */
        request->end_ns = call->earlier_end_ns;
        connection->write_ns = call->earlier_write_ns;
    } else if (connection->idle_ns >= UNASKED_NS) {
        request->kind = EXCHANGE_UNCLEAR;
    } else if (connection->bytes_out > BUFFERED_BYTES) {
        request->end_ns = call->end_ns;
    }
}

void exchanges_close(struct probe_connection *connection)
{
    sizes_note_close(connection);
    http2_note_close(connection);
    if (connection->is_replying)
        count_exchange(connection);
}
