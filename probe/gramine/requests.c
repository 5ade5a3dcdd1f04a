/* Passes each OCALL of a server on to the parts that time its requests. */
#include "requests.h"

bool requests_init(void) { return connections_init() && slices_init() && holds_init(); }

static int fd_of(const struct served_call *call) { return FIELD(int, call->arguments, 0); }

static void before_read(struct served_call *call)
{
    call->connection->has_tried_to_read = true;
    call->connection->is_in_read = true;
    connections_ask_for_arrival(call);
}

static void after_read(struct served_call *call, long result)
{
    uint64_t arrival_ns = connections_take_arrival(call, result);
    call->connection->is_in_read = false;
    if (result > 0)
        exchanges_read(call, result, arrival_ns);
}

void requests_before(struct served_call *call)
{
    if (setup.takes_stacks && !call->is_exitless)
        holds_before(call);
    slices_before(call);
    if (call->kind == setup.listen_kind) {
        connections_listen(fd_of(call));
    } else if (call->kind == setup.recv_kind) {
        if ((call->connection = connections_find(fd_of(call))))
            before_read(call);
    } else if (call->kind == setup.send_kind) {
        if ((call->connection = connections_find(fd_of(call))))
            exchanges_before_write(call);
    } else if (call->role == PROBE_CLOSES) {
        struct probe_connection *ended = connections_close(fd_of(call));
        if (ended) {
            exchanges_close(ended);
            STORE(ended->users, 0);
        }
    }
}

void requests_after(struct served_call *call, long result)
{
    if (call->connection && call->role == PROBE_READS)
        after_read(call, result);
    else if (call->connection)
        exchanges_after_write(call, result);
    else if (call->role == PROBE_ACCEPTS)
        connections_accept(fd_of(call), result);
    else if (call->role == PROBE_MAKES_SOCKET || call->role == PROBE_MAKES_PIPE)
        connections_rule_out(result);
    slices_after(call);
    if (setup.takes_stacks && !call->is_exitless)
        holds_after(call);
}
