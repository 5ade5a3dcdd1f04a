/* Recognises TLS's own exchanges, and HTTP/2, by the sizes of reads and writes alone.
 *
 * A connection opens with an exchange of hellos. The client then ends the handshake with a message
 * called Finished, and either side may close with an alert. Those two have fixed sizes, which
 * RFC 5246 and RFC 8446 give for the usual ciphers. Another protocol can have the same by chance,
 * so nothing is dropped here: exchanges only get a kind, and sgxprof judges each port as a whole. */
#include "requests.h"

#define HEADER_BYTES 5
#define LEAST_CLIENT_HELLO_BYTES 120
#define LEAST_SERVER_HELLO_BYTES 90
/* A server of HTTP/2 has opened a connection after this many writes, with those of TLS. */
#define OPENING_WRITES 8
/* Its client has acknowledged that by this exchange. */
#define OPENING_EXCHANGES 4

/* Tells whether this is all that a client without a certificate sends after the hellos. */
static bool is_last_flight(uint64_t bytes)
{
    switch (bytes) {
    case 58: case 64: case 74: case 80: /* TLS 1.3, with and without ChangeCipherSpec */
    case 85: case 93: case 118: case 126: case 158: case 318: /* TLS 1.2, by curve and cipher */
    case 43: case 51: /* TLS 1.2, for a resumed session */
        return true;
    default: return false;
    }
}

/* Tells whether this is the record of a Finished message without its header. */
static bool is_finished_body(uint64_t bytes)
{
    return bytes == 53 || bytes == 69 || bytes == 40 || bytes == 32;
}

static bool is_alert(uint64_t bytes) { return bytes == 24 || bytes == 31 || bytes == 23; }

/* A server of HTTP/2 first sends its SETTINGS, and then acknowledges the client's. Either may come
 * with a WINDOW_UPDATE. RFC 9113 gives the sizes, to which a record of TLS adds its own. */
static bool opens_http2(int64_t first_bytes, int64_t second_bytes)
{
    enum { FRAME = 9, SETTING = 6, MOST_SETTINGS = 10, UPDATE = 13 };
    static const int64_t record_bytes[] = {0, 22, 29};
    for (size_t i = 0; i < sizeof(record_bytes) / sizeof(*record_bytes); i++) {
        int64_t settings = first_bytes - record_bytes[i] - FRAME;
        int64_t answer = second_bytes - record_bytes[i];
        if (settings % SETTING)
            settings -= UPDATE;
        bool is_settings =
            settings > 0 && settings <= MOST_SETTINGS * SETTING && !(settings % SETTING);
        if (is_settings && (answer == FRAME || answer == UPDATE || answer == FRAME + UPDATE))
            return true;
    }
    return false;
}

/* nginx writes its SETTINGS together with its first reply, and a client may send its preface with
 * its first request, so neither has a fixed size. The client's acknowledgement has one, in TLS 1.3
 * and 1.2. It gets no answer, and unlike an alert of that size it is followed by more. */
static bool follows_http2_acknowledgement(const struct probe_connection *connection, uint64_t bytes)
{
    uint64_t number = connection->request.number;
    uint64_t earlier_bytes = connection->bytes_in - bytes;
    bool is_early = connection->has_hello && number > 2 && number <= OPENING_EXCHANGES;
    return is_early && (earlier_bytes == 31 || earlier_bytes == 38);
}

void sizes_note_read(struct probe_connection *connection, uint64_t bytes)
{
    if (follows_http2_acknowledgement(connection, bytes)) {
        connection->is_http2 = true;
        connection->request.kind = EXCHANGE_UNCLEAR;
    }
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
    if (++connection->writes <= OPENING_WRITES && opens_http2(connection->written_bytes, bytes)) {
        connection->is_http2 = true;
        connection->request.kind = EXCHANGE_UNCLEAR;
    }
    connection->written_bytes = bytes;
}

/* A server that reads ahead may get Finished and the first request at once. Only an alert is left
 * to show TLS then. */
void sizes_note_close(const struct probe_connection *connection)
{
    if (connection->ends_with_alert && !connection->has_finished && connection->request.number > 1)
        ADD(port_of(connection)->tls_signs, 1);
}
