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

/* RFC 9113 gives these sizes of HTTP/2, to which a record of TLS adds its own. */
enum { PREFACE = 24, FRAME = 9, SETTING = 6, MOST_SETTINGS = 10, UPDATE = 13 };
static const int64_t record_bytes[] = {0, 22, 29};
#define RECORD_SIZES (sizeof(record_bytes) / sizeof(*record_bytes))

/* Returns the number of settings in a SETTINGS frame of this size, which may come with a
 * WINDOW_UPDATE, or -1 if it is none. */
static int64_t count_settings(int64_t bytes)
{
    int64_t settings = bytes - FRAME;
    if (settings % SETTING)
        settings -= UPDATE;
    if (settings < 0 || settings > MOST_SETTINGS * SETTING || settings % SETTING)
        return -1;
    return settings / SETTING;
}

/* Most servers first send their SETTINGS, and then acknowledge the client's. */
static bool opens_http2_in_two_writes(int64_t first_bytes, int64_t second_bytes)
{
    for (size_t i = 0; i < RECORD_SIZES; i++) {
        int64_t answer = second_bytes - record_bytes[i];
        bool is_answer = answer == FRAME || answer == UPDATE || answer == FRAME + UPDATE;
        if (is_answer && count_settings(first_bytes - record_bytes[i]) > 0)
            return true;
    }
    return false;
}

/* nginx sends three settings, a WINDOW_UPDATE and the acknowledgement in one write. A reply can have
 * that size too, so the write must answer a client's preface, or be followed by another. Any number
 * of settings would match a third of all short replies. */
static bool opens_http2_in_one_write(const struct probe_connection *connection, int64_t bytes)
{
    for (size_t i = 0; i < RECORD_SIZES; i++) {
        int64_t record = record_bytes[i];
        bool is_at_start = record ? connection->has_hello && connection->request.number <= 3
                                  : connection->request.number == 1;
        if (!is_at_start)
            continue;
        int64_t opening = record + FRAME + 3 * SETTING + UPDATE + FRAME;
        int64_t after_preface = (int64_t)connection->read_bytes - record - PREFACE;
        if (bytes == opening && count_settings(after_preface) >= 0)
            return true;
        bool continues_reply = (int64_t)connection->bytes_out > bytes;
        if (continues_reply && (int64_t)connection->written_bytes == opening)
            return true;
    }
    return false;
}

static bool opens_http2(const struct probe_connection *connection, uint64_t bytes)
{
    return opens_http2_in_two_writes(connection->written_bytes, bytes) ||
           opens_http2_in_one_write(connection, bytes);
}

void sizes_note_read(struct probe_connection *connection, uint64_t bytes)
{
    bool follows_header = connection->was_header;
    connection->read_bytes = bytes;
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
    if (++connection->writes <= OPENING_WRITES && opens_http2(connection, bytes)) {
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
