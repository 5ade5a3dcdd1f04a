/* Mbed TLS's public keys, which also run in an enclave of Intel's SDK. The parameter is the size of
 * the key in bits.
 *
 * The random numbers come from a fixed seed, so every runner finds the same keys by the same work.
 * Those keys are no secret. */
#include <mbedtls/dhm.h>
#include <mbedtls/ecdh.h>
#include <mbedtls/ecdsa.h>
#include <mbedtls/hmac_drbg.h>
#include <mbedtls/pk.h>
#include <mbedtls/rsa.h>
#include <mbedtls/version.h>
#include <stdlib.h>
#include <string.h>

#include "state.h"

#define RSA_EXPONENT 65537
#define MOST_BITS 8192
#define RANDOM(generator) mbedtls_hmac_drbg_random, (generator)

/* It stands for a message's digest, and is what RSA encrypts. */
static const uint8_t DIGEST[32] = "thirty-two bytes to be signed..";

static void start_generator(mbedtls_hmac_drbg_context *generator)
{
    static const uint8_t seed[] = "sgxprof";
    const mbedtls_md_info_t *hash = mbedtls_md_info_from_type(MBEDTLS_MD_SHA256);
    mbedtls_hmac_drbg_init(generator);
    sgxprof_require(!mbedtls_hmac_drbg_seed_buf(generator, hash, seed, sizeof(seed)), "a seed");
}

/* RSA */

struct rsa {
    long bits;
    mbedtls_hmac_drbg_context generator;
    mbedtls_pk_context key;
    uint8_t output[MOST_BITS / 8];
    size_t output_size;
};

static void make_rsa_key(struct rsa *rsa)
{
    start_generator(&rsa->generator);
    mbedtls_pk_init(&rsa->key);
    bool made = rsa->bits <= MOST_BITS &&
                !mbedtls_pk_setup(&rsa->key, mbedtls_pk_info_from_type(MBEDTLS_PK_RSA)) &&
                !mbedtls_rsa_gen_key(mbedtls_pk_rsa(rsa->key), RANDOM(&rsa->generator), rsa->bits,
                                     RSA_EXPONENT);
    sgxprof_require(made, "a key of that size");
}

static void free_rsa_key(struct rsa *rsa)
{
    mbedtls_pk_free(&rsa->key);
    mbedtls_hmac_drbg_free(&rsa->generator);
}

static void *prepare_rsa(long bits)
{
    struct rsa *rsa = sgxprof_allocate(1, sizeof(*rsa));
    rsa->bits = bits;
    make_rsa_key(rsa);
    return rsa;
}

static long run_rsa_sign(void *opaque)
{
    struct rsa *rsa = opaque;
    int status = mbedtls_pk_sign(&rsa->key, MBEDTLS_MD_SHA256, DIGEST, sizeof(DIGEST), rsa->output,
#if MBEDTLS_VERSION_MAJOR >= 3
                                 sizeof(rsa->output),
#endif
                                 &rsa->output_size, RANDOM(&rsa->generator));
    sgxprof_require(!status, "signing");
    return 1;
}

static void check_rsa_signature(void *opaque)
{
    struct rsa *rsa = opaque;
    int status = mbedtls_pk_verify(&rsa->key, MBEDTLS_MD_SHA256, DIGEST, sizeof(DIGEST),
                                   rsa->output, rsa->output_size);
    sgxprof_require(!status, "the signature holds");
    free_rsa_key(rsa);
    free(rsa);
}

/* Each operation starts from the seed again, since the search for primes is a matter of luck. */
static long run_rsa_keygen(void *rsa)
{
    free_rsa_key(rsa);
    make_rsa_key(rsa);
    return 1;
}

static void check_rsa_key(void *rsa)
{
    run_rsa_sign(rsa);
    check_rsa_signature(rsa);
}

static long run_rsa_encrypt(void *opaque)
{
    struct rsa *rsa = opaque;
    int status = mbedtls_pk_encrypt(&rsa->key, DIGEST, sizeof(DIGEST), rsa->output,
                                    &rsa->output_size, sizeof(rsa->output), RANDOM(&rsa->generator));
    sgxprof_require(!status, "encrypting");
    return 1;
}

static void check_rsa_cipher(void *opaque)
{
    struct rsa *rsa = opaque;
    uint8_t plain[sizeof(DIGEST)];
    size_t size = 0;
    int status = mbedtls_pk_decrypt(&rsa->key, rsa->output, rsa->output_size, plain, &size,
                                    sizeof(plain), RANDOM(&rsa->generator));
    sgxprof_require(!status && size == sizeof(DIGEST) && !memcmp(plain, DIGEST, size),
                    "it decrypts");
    free_rsa_key(rsa);
    free(rsa);
}

SGXPROF_KERNEL(rsa_keygen, .prepare = prepare_rsa, .run = run_rsa_keygen, .clean_up = check_rsa_key)
SGXPROF_KERNEL(rsa_sign, .prepare = prepare_rsa, .run = run_rsa_sign,
               .clean_up = check_rsa_signature)
SGXPROF_KERNEL(rsa_encrypt, .prepare = prepare_rsa, .run = run_rsa_encrypt,
               .clean_up = check_rsa_cipher)

/* Elliptic curves */

struct key_pair {
    mbedtls_mpi private_key;
    mbedtls_ecp_point public_key;
};

struct curve {
    mbedtls_hmac_drbg_context generator;
    mbedtls_ecp_group group;
    struct key_pair own, peer;
    mbedtls_mpi r, s;   /* the latest signature */
    mbedtls_mpi secret; /* the latest that was shared */
};

static mbedtls_ecp_group_id nist_curve(long bits)
{
    sgxprof_require(bits == 256 || bits == 384 || bits == 521, "a curve has 256, 384 or 521 bits");
    if (bits == 256)
        return MBEDTLS_ECP_DP_SECP256R1;
    return bits == 384 ? MBEDTLS_ECP_DP_SECP384R1 : MBEDTLS_ECP_DP_SECP521R1;
}

static void make_key_pair(struct curve *curve, struct key_pair *pair)
{
    int status = mbedtls_ecp_gen_keypair(&curve->group, &pair->private_key, &pair->public_key,
                                         RANDOM(&curve->generator));
    sgxprof_require(!status, "a key on the curve");
}

static void *prepare_curve(long bits)
{
    struct curve *curve = sgxprof_allocate(1, sizeof(*curve));
    start_generator(&curve->generator);
    mbedtls_ecp_group_init(&curve->group);
    sgxprof_require(!mbedtls_ecp_group_load(&curve->group, nist_curve(bits)), "the curve");
    struct key_pair *pairs[] = {&curve->own, &curve->peer};
    for (int i = 0; i < 2; i++) {
        mbedtls_mpi_init(&pairs[i]->private_key);
        mbedtls_ecp_point_init(&pairs[i]->public_key);
        make_key_pair(curve, pairs[i]);
    }
    mbedtls_mpi_init(&curve->r);
    mbedtls_mpi_init(&curve->s);
    mbedtls_mpi_init(&curve->secret);
    return curve;
}

static void free_curve(struct curve *curve)
{
    mbedtls_mpi_free(&curve->secret);
    mbedtls_mpi_free(&curve->s);
    mbedtls_mpi_free(&curve->r);
    mbedtls_ecp_point_free(&curve->peer.public_key);
    mbedtls_mpi_free(&curve->peer.private_key);
    mbedtls_ecp_point_free(&curve->own.public_key);
    mbedtls_mpi_free(&curve->own.private_key);
    mbedtls_ecp_group_free(&curve->group);
    mbedtls_hmac_drbg_free(&curve->generator);
    free(curve);
}

static long run_ecdsa(void *opaque)
{
    struct curve *curve = opaque;
    int status = mbedtls_ecdsa_sign(&curve->group, &curve->r, &curve->s, &curve->own.private_key,
                                    DIGEST, sizeof(DIGEST), RANDOM(&curve->generator));
    sgxprof_require(!status, "signing");
    return 1;
}

static void check_ecdsa_signature(void *opaque)
{
    struct curve *curve = opaque;
    int status = mbedtls_ecdsa_verify(&curve->group, DIGEST, sizeof(DIGEST), &curve->own.public_key,
                                      &curve->r, &curve->s);
    sgxprof_require(!status, "the signature holds");
    free_curve(curve);
}

static long run_ec_keygen(void *opaque)
{
    struct curve *curve = opaque;
    make_key_pair(curve, &curve->own);
    return 1;
}

static void check_ec_key(void *curve)
{
    run_ecdsa(curve);
    check_ecdsa_signature(curve);
}

static void share_on_curve(struct curve *curve, const struct key_pair *own,
                           const struct key_pair *other, mbedtls_mpi *secret_ret)
{
    int status = mbedtls_ecdh_compute_shared(&curve->group, secret_ret, &other->public_key,
                                             &own->private_key, RANDOM(&curve->generator));
    sgxprof_require(!status, "ECDH");
}

static long run_ecdh(void *opaque)
{
    struct curve *curve = opaque;
    share_on_curve(curve, &curve->own, &curve->peer, &curve->secret);
    return 1;
}

static void check_ecdh_secret(void *opaque)
{
    struct curve *curve = opaque;
    mbedtls_mpi peer_secret;
    mbedtls_mpi_init(&peer_secret);
    share_on_curve(curve, &curve->peer, &curve->own, &peer_secret);
    sgxprof_require(!mbedtls_mpi_cmp_mpi(&peer_secret, &curve->secret),
                    "both sides have the same secret");
    mbedtls_mpi_free(&peer_secret);
    free_curve(curve);
}

SGXPROF_KERNEL(ec_keygen, .prepare = prepare_curve, .run = run_ec_keygen, .clean_up = check_ec_key)
SGXPROF_KERNEL(ecdsa, .prepare = prepare_curve, .run = run_ecdsa, .clean_up = check_ecdsa_signature)
SGXPROF_KERNEL(ecdh, .prepare = prepare_curve, .run = run_ecdh, .clean_up = check_ecdh_secret)

/* Diffie-Hellman in the groups of RFC 3526 */

#define DH_GENERATOR 2

struct party {
    mbedtls_dhm_context context;
    uint8_t public_key[MOST_BITS / 8], secret[MOST_BITS / 8];
    size_t secret_size;
};

struct exchange {
    mbedtls_hmac_drbg_context generator;
    struct party own, peer;
};

static void make_party(struct exchange *exchange, struct party *party, long bits)
{
    static const uint8_t prime_2048[] = MBEDTLS_DHM_RFC3526_MODP_2048_P_BIN;
    static const uint8_t prime_3072[] = MBEDTLS_DHM_RFC3526_MODP_3072_P_BIN;
    sgxprof_require(bits == 2048 || bits == 3072, "a group has 2048 or 3072 bits");
    size_t size = bits / 8;
    mbedtls_mpi prime, base;
    mbedtls_mpi_init(&prime);
    mbedtls_mpi_init(&base);
    mbedtls_dhm_init(&party->context);
    bool made = !mbedtls_mpi_read_binary(&prime, bits == 2048 ? prime_2048 : prime_3072, size) &&
                !mbedtls_mpi_lset(&base, DH_GENERATOR) &&
                !mbedtls_dhm_set_group(&party->context, &prime, &base) &&
                !mbedtls_dhm_make_public(&party->context, size, party->public_key, size,
                                         RANDOM(&exchange->generator));
    sgxprof_require(made, "a key in the group");
    mbedtls_mpi_free(&base);
    mbedtls_mpi_free(&prime);
}

static void share_in_group(struct exchange *exchange, struct party *party)
{
    int status = mbedtls_dhm_calc_secret(&party->context, party->secret, sizeof(party->secret),
                                         &party->secret_size, RANDOM(&exchange->generator));
    sgxprof_require(!status, "Diffie-Hellman");
}

static void *prepare_exchange(long bits)
{
    struct exchange *exchange = sgxprof_allocate(1, sizeof(*exchange));
    struct party *own = &exchange->own, *peer = &exchange->peer;
    start_generator(&exchange->generator);
    make_party(exchange, own, bits);
    make_party(exchange, peer, bits);
    sgxprof_require(!mbedtls_dhm_read_public(&own->context, peer->public_key, bits / 8) &&
                        !mbedtls_dhm_read_public(&peer->context, own->public_key, bits / 8),
                    "the other side's key");
    /* The library's first use of a key is not blinded, and its second sets the blinding up. */
    share_in_group(exchange, own);
    share_in_group(exchange, own);
    return exchange;
}

static long run_dh(void *opaque)
{
    struct exchange *exchange = opaque;
    share_in_group(exchange, &exchange->own);
    return 1;
}

static void check_dh_secret(void *opaque)
{
    struct exchange *exchange = opaque;
    struct party *own = &exchange->own, *peer = &exchange->peer;
    share_in_group(exchange, peer);
    sgxprof_require(own->secret_size == peer->secret_size &&
                        !memcmp(own->secret, peer->secret, own->secret_size),
                    "both sides have the same secret");
    mbedtls_dhm_free(&peer->context);
    mbedtls_dhm_free(&own->context);
    mbedtls_hmac_drbg_free(&exchange->generator);
    free(exchange);
}

SGXPROF_KERNEL(dh, .prepare = prepare_exchange, .run = run_dh, .clean_up = check_dh_secret)
