/* Looks for HTTP/2 in the sizes of a connection's reads and writes, which RFC 9113 gives.
 *
 * Only the frames that open and close a connection have fixed sizes, and they show only where they
 * travel alone. So a connection without a sign may still be HTTP/2. A *strong* sign makes the
 * connection's exchanges unclear. A *weak* one is more likely to come by chance, so its exchanges
 * are timed as usual and counted besides, and sgxprof weighs them against the load's own count. */
#include "requests.h"

enum { FRAME_BYTES = 9, SETTING_BYTES = 6, WINDOW_UPDATE_BYTES = 13, GOAWAY_BYTES = 17 };
/* The acknowledgement of SETTINGS is an empty frame. */
enum { ACKNOWLEDGEMENT_BYTES = FRAME_BYTES };
/* RFC 9113 defines six settings, and its extensions some more. */
enum { STANDARD_SETTINGS = 6, MOST_SETTINGS = 10 };
/* A record of TLS adds this much to its contents. */
enum { TLS_1_3_RECORD_BYTES = 22, TLS_1_2_RECORD_BYTES = 29 };
enum { ALERT_BYTES = 2 };
/* A server has opened a connection after this many writes, with those of TLS. */
#define OPENING_WRITES 8
/* Its client has acknowledged that by this exchange. */
#define OPENING_EXCHANGES 4

static void note_strong_sign(struct probe_connection *connection)
{
    connection->is_http2 = true;
    connection->request.kind = EXCHANGE_UNCLEAR;
}

static void note_weak_sign(struct probe_connection *connection)
{
    if (!connection->may_be_http2)
        ADD(port_of(connection)->like_http2, connection->timed);
    connection->may_be_http2 = true;
}

/* Tells whether this is a frame of SETTINGS, which may come with a WINDOW_UPDATE. */
static bool is_settings(int64_t bytes, int64_t most_settings)
{
    bytes -= FRAME_BYTES;
    if (bytes % SETTING_BYTES)
        bytes -= WINDOW_UPDATE_BYTES;
    return bytes > 0 && bytes <= most_settings * SETTING_BYTES && bytes % SETTING_BYTES == 0;
}

/* Tells whether this is what a server answers to the client's SETTINGS. */
static bool is_answer_to_settings(int64_t bytes)
{
    return bytes == ACKNOWLEDGEMENT_BYTES || bytes == WINDOW_UPDATE_BYTES ||
           bytes == ACKNOWLEDGEMENT_BYTES + WINDOW_UPDATE_BYTES;
}

/* A server such as Go's first writes its SETTINGS, and then its answer to the client's. */
static bool are_opening_writes(int64_t first_bytes, int64_t second_bytes, int64_t record_bytes)
{
    return is_settings(first_bytes - record_bytes, MOST_SETTINGS) &&
           is_answer_to_settings(second_bytes - record_bytes);
}

/* A server may write its SETTINGS as soon as TLS's handshake is over, before any request. A ticket
 * of OpenSSL's is as long as eight settings, and in TLS 1.2 the first write ends the handshake. */
static bool is_unasked_settings(const struct probe_connection *connection, uint64_t bytes)
{
    if (connection->request.number != 2 || connection->request.kind != EXCHANGE_HANDSHAKE)
        return false;
    if (connection->is_tls_1_3)
        return is_settings(bytes - TLS_1_3_RECORD_BYTES, STANDARD_SETTINGS);
    bool is_first_write = connection->bytes_out == bytes;
    return !is_first_write && is_settings(bytes - TLS_1_2_RECORD_BYTES, STANDARD_SETTINGS);
}

/* Tells whether this is one frame by itself, or in a record of TLS that an alert may follow. */
static bool is_lone_frame(const struct probe_connection *connection, uint64_t bytes,
                          uint64_t frame_bytes)
{
    if (bytes == frame_bytes)
        return true;
    /* In TLS 1.3 an acknowledgement is as long as an alert of TLS 1.2. */
    if (!connection->has_hello || bytes == ALERT_BYTES + TLS_1_2_RECORD_BYTES)
        return false;
    uint64_t added_bytes = bytes - frame_bytes;
    return added_bytes == TLS_1_3_RECORD_BYTES || added_bytes == TLS_1_2_RECORD_BYTES ||
           added_bytes == 2 * TLS_1_3_RECORD_BYTES + ALERT_BYTES ||
           added_bytes == 2 * TLS_1_2_RECORD_BYTES + ALERT_BYTES;
}

void http2_note_read(struct probe_connection *connection, uint64_t bytes)
{
    if (!connection->ends_with_alert)
        connection->ends_with_goaways = false;
    /* The client's acknowledgement gets no answer, and unlike an alert it is followed by more. */
    uint64_t number = connection->request.number;
    if (!connection->has_hello || number <= 2 || number > OPENING_EXCHANGES)
        return;
    uint64_t earlier_bytes = connection->bytes_in - bytes;
    if (earlier_bytes == ACKNOWLEDGEMENT_BYTES + TLS_1_3_RECORD_BYTES ||
        earlier_bytes == ACKNOWLEDGEMENT_BYTES + TLS_1_2_RECORD_BYTES)
        note_strong_sign(connection);
}

void http2_note_write(struct probe_connection *connection, uint64_t bytes)
{
    if (!connection->ends_with_alert)
        connection->ends_with_goaways =
            is_lone_frame(connection, connection->bytes_in, GOAWAY_BYTES) &&
            is_lone_frame(connection, connection->bytes_out, GOAWAY_BYTES);
    uint64_t earlier_bytes = connection->written_bytes;
    connection->written_bytes = bytes;
    if (++connection->writes > OPENING_WRITES)
        return;
    if (is_unasked_settings(connection, bytes))
        note_weak_sign(connection);
    if (are_opening_writes(earlier_bytes, bytes, 0) ||
        are_opening_writes(earlier_bytes, bytes, TLS_1_3_RECORD_BYTES) ||
        are_opening_writes(earlier_bytes, bytes, TLS_1_2_RECORD_BYTES))
        note_strong_sign(connection);
}

/* A client's last words may be a GOAWAY, or on a short connection its acknowledgement. The server
 * answers with nothing, an alert, or as lighttpd does with a GOAWAY of its own. */
void http2_note_close(struct probe_connection *connection)
{
    if (connection->ends_with_goaways)
        note_weak_sign(connection);
    bool has_only_alert =
        connection->ends_with_alert && connection->bytes_out == connection->written_bytes;
    if (connection->bytes_out && !has_only_alert)
        return;
    bool is_early = connection->request.number <= OPENING_EXCHANGES;
    if (is_lone_frame(connection, connection->bytes_in, GOAWAY_BYTES) ||
        (is_early && is_lone_frame(connection, connection->bytes_in, ACKNOWLEDGEMENT_BYTES)))
        note_weak_sign(connection);
}
