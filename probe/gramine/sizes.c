/* Recognises TLS's own exchanges by the sizes of reads and writes alone.
 *
 * A connection opens with an exchange of hellos. The client then ends the handshake with a message
 * called Finished, and either side may close with an alert. Those two have fixed sizes, which
 * RFC 5246 and RFC 8446 give for the usual ciphers. Another protocol can have the same by chance,
 * so nothing is dropped here: exchanges only get a kind, and sgxprof judges each port as a whole. */
#include "requests.h"

#define HEADER_BYTES 5
#define LEAST_CLIENT_HELLO_BYTES 120
#define LEAST_SERVER_HELLO_BYTES 90

/* Tells whether this is a Finished message of TLS 1.3, with or without ChangeCipherSpec. */
static bool is_last_flight_of_tls_1_3(uint64_t bytes)
{
    return bytes == 58 || bytes == 64 || bytes == 74 || bytes == 80;
}

/* Tells whether this is all that a client without a certificate sends after the hellos. */
static bool is_last_flight(uint64_t bytes)
{
    switch (bytes) {
    case 85: case 93: case 118: case 126: case 158: case 318: /* TLS 1.2, by curve and cipher */
    case 43: case 51: /* TLS 1.2, for a resumed session */
        return true;
    default: return is_last_flight_of_tls_1_3(bytes);
    }
}

/* Tells whether this is the record of a Finished message without its header. */
static bool is_finished_body(uint64_t bytes)
{
    return bytes == 53 || bytes == 69 || bytes == 40 || bytes == 32;
}

static bool is_alert(uint64_t bytes) { return bytes == 24 || bytes == 31 || bytes == 23; }

void sizes_note_read(struct probe_connection *connection, uint64_t bytes)
{
    bool follows_header = connection->was_header;
    connection->was_header = bytes == HEADER_BYTES;
    connection->has_just_finished = false;
    connection->ends_with_alert = connection->has_hello && is_alert(connection->bytes_in);
    if (connection->request.number == 1 && connection->bytes_in == bytes)
        connection->reads_headers_apart = bytes == HEADER_BYTES;
    if (connection->request.number != 2 || !connection->has_hello || connection->has_finished)
        return;
    if (connection->reads_headers_apart)
        connection->has_finished = follows_header && is_finished_body(bytes);
    else
        connection->has_finished = is_last_flight(connection->bytes_in);
    if (connection->has_finished) {
        connection->has_just_finished = true;
        connection->is_tls_1_3 = is_last_flight_of_tls_1_3(connection->bytes_in);
        connection->request.kind = EXCHANGE_HANDSHAKE;
        ADD(port_of(connection)->tls_signs, 1);
    }
}

void sizes_note_write(struct probe_connection *connection, uint64_t bytes)
{
    connection->has_just_finished = false;
    connection->ends_with_alert = connection->has_hello && is_alert(bytes);
    if (connection->ends_with_alert && connection->bytes_in == connection->bytes_out)
        connection->request.kind = EXCHANGE_HANDSHAKE;
    bool is_hello = connection->request.number == 1 &&
                    connection->bytes_in >= LEAST_CLIENT_HELLO_BYTES &&
                    connection->bytes_out >= LEAST_SERVER_HELLO_BYTES;
    if (is_hello && !connection->has_hello) {
        connection->has_hello = true;
        connection->request.kind = EXCHANGE_OPENING;
        ADD(port_of(connection)->hellos, 1);
    }
}

/* A server that reads ahead may get Finished and the first request at once. Only an alert is left
 * to show TLS then. */
void sizes_note_close(const struct probe_connection *connection)
{
    if (connection->ends_with_alert && !connection->has_finished && connection->request.number > 1)
        ADD(port_of(connection)->tls_signs, 1);
}
