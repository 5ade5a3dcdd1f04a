/* Mbed TLS's hashes and AES-GCM, which also run in an enclave of Intel's SDK. The parameter is the
 * size of the message in bytes. */
#include <mbedtls/gcm.h>
#include <mbedtls/md.h>
#include <stdlib.h>
#include <string.h>

#include "state.h"

#define AES_KEY_BITS 128
#define NONCE_BYTES 12
#define TAG_BYTES 16

/* Returns the first 64 bits of the digest. */
static uint64_t digest_start(mbedtls_md_type_t type, const void *data, size_t size)
{
    uint64_t words[MBEDTLS_MD_MAX_SIZE / 8];
    int status = mbedtls_md(mbedtls_md_info_from_type(type), data, size, (uint8_t *)words);
    sgxprof_require(!status, "hashing");
    return __builtin_bswap64(words[0]);
}

/* `at` is the type of hash, and `value` the start of the message's digest. */
static void *prepare_hash(mbedtls_md_type_t type, uint64_t start_for_abc, long size)
{
    sgxprof_require(digest_start(type, "abc", 3) == start_for_abc, "the example of FIPS 180-4");
    struct state *state = sgxprof_prepare_buffer(size);
    state->at = type;
    state->value = digest_start(type, state->words, size);
    return state;
}

static void *prepare_sha1(long size)
{
    return prepare_hash(MBEDTLS_MD_SHA1, 0xa9993e364706816a, size);
}

static void *prepare_sha256(long size)
{
    return prepare_hash(MBEDTLS_MD_SHA256, 0xba7816bf8f01cfea, size);
}

static long run_hash(void *opaque)
{
    struct state *state = opaque;
    sgxprof_require(digest_start(state->at, state->words, state->size) == state->value,
                    "the same digest");
    return 1;
}

KERNEL(sha1, prepare_sha1, run_hash)
KERNEL(sha256, prepare_sha256, run_hash)

/* The key and the nonce are zero, as in the second test case of GCM's specification. That case
 * encrypts 16 zero bytes, and has this tag. Nothing here is a secret. */
static const uint8_t ZEROS[16];
static const uint8_t TAG_OF_ZEROS[TAG_BYTES] = {0xab, 0x6e, 0x47, 0xd4, 0x2c, 0xec, 0x13, 0xbd,
                                                0xf5, 0x3a, 0x67, 0xb2, 0x12, 0x57, 0xbd, 0xdf};

struct message {
    mbedtls_gcm_context gcm;
    size_t size;
    uint8_t *plain, *encrypted, tag[TAG_BYTES];
};

static void encrypt(struct message *message, const uint8_t *plain, size_t size, uint8_t *output)
{
    int status = mbedtls_gcm_crypt_and_tag(&message->gcm, MBEDTLS_GCM_ENCRYPT, size, ZEROS,
                                           NONCE_BYTES, NULL, 0, plain, output, TAG_BYTES,
                                           message->tag);
    sgxprof_require(!status, "encrypting");
}

static void *prepare_message(long size)
{
    sgxprof_require(size > 0, "there is at least one byte");
    struct message *message = sgxprof_allocate(1, sizeof(*message));
    mbedtls_gcm_init(&message->gcm);
    sgxprof_require(!mbedtls_gcm_setkey(&message->gcm, MBEDTLS_CIPHER_ID_AES, ZEROS, AES_KEY_BITS),
                    "an AES key");
    uint8_t block[sizeof(ZEROS)];
    encrypt(message, ZEROS, sizeof(ZEROS), block);
    sgxprof_require(!memcmp(message->tag, TAG_OF_ZEROS, TAG_BYTES), "GCM's test vector");

    message->size = size;
    message->plain = sgxprof_allocate(size, 1);
    message->encrypted = sgxprof_allocate(size, 1);
    for (long i = 0; i < size; i++)
        message->plain[i] = i;
    return message;
}

/* One operation encrypts the message, and decrypts it back into its place. */
static long run_aes_gcm(void *opaque)
{
    struct message *message = opaque;
    encrypt(message, message->plain, message->size, message->encrypted);
    int status = mbedtls_gcm_auth_decrypt(&message->gcm, message->size, ZEROS, NONCE_BYTES, NULL, 0,
                                          message->tag, TAG_BYTES, message->encrypted,
                                          message->plain);
    sgxprof_require(!status, "the tag holds");
    return 1;
}

static void check_message(void *opaque)
{
    struct message *message = opaque;
    for (size_t i = 0; i < message->size; i++)
        sgxprof_require(message->plain[i] == (uint8_t)i, "it decrypts");
    mbedtls_gcm_free(&message->gcm);
    free(message->plain);
    free(message->encrypted);
    free(message);
}

SGXPROF_KERNEL(aes_gcm, .prepare = prepare_message, .run = run_aes_gcm, .clean_up = check_message)
