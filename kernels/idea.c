/* Encrypts and decrypts a buffer with the block cipher IDEA. It is here as a load of 16-bit
 * arithmetic, and protects nothing. The parameter is the number of bytes, rounded up to blocks. */
#include <stdlib.h>
#include <string.h>

#include "state.h"

#define ROUNDS 8
#define KEY_WORDS 8
#define ROUND_KEYS 6
#define SUBKEYS (ROUNDS * ROUND_KEYS + 4)
#define MODULUS 65537

struct block {
    uint16_t words[4];
};

struct cipher {
    uint16_t encrypting[SUBKEYS], decrypting[SUBKEYS];
    size_t count;
    struct block blocks[]; /* each word holds the low bits of its own index */
};

/* Multiplies modulo 2^16 + 1, where the word 0 stands for 2^16. */
static uint16_t multiply(uint16_t left, uint16_t right)
{
    uint64_t wide_left = left ? left : MODULUS - 1;
    uint64_t wide_right = right ? right : MODULUS - 1;
    return wide_left * wide_right % MODULUS;
}

/* The modulus is prime, so the inverse is the power 2^16 - 1, whose exponent has sixteen ones. */
static uint16_t inverse(uint16_t word)
{
    uint16_t power = 1;
    for (int i = 0; i < 16; i++)
        power = multiply(multiply(power, power), word);
    return power;
}

/* The subkeys are the key's words, then those of the key rotated left by 25 bits, and so on. */
static void expand_key(const uint16_t key[KEY_WORDS], uint16_t subkeys_ret[SUBKEYS])
{
    memcpy(subkeys_ret, key, KEY_WORDS * sizeof(*key));
    for (int i = KEY_WORDS; i < SUBKEYS; i++) {
        const uint16_t *earlier = subkeys_ret + (i / KEY_WORDS - 1) * KEY_WORDS;
        subkeys_ret[i] = earlier[(i + 1) % KEY_WORDS] << 9 | earlier[(i + 2) % KEY_WORDS] >> 7;
    }
}

static void invert_subkeys(const uint16_t subkeys[SUBKEYS], uint16_t inverted_ret[SUBKEYS])
{
    for (int round = 0; round <= ROUNDS; round++) {
        const uint16_t *from = subkeys + (ROUNDS - round) * ROUND_KEYS;
        uint16_t *to = inverted_ret + round * ROUND_KEYS;
        bool is_swapped = round > 0 && round < ROUNDS;
        to[0] = inverse(from[0]);
        to[1] = -from[is_swapped ? 2 : 1];
        to[2] = -from[is_swapped ? 1 : 2];
        to[3] = inverse(from[3]);
        if (round < ROUNDS) {
            to[4] = from[-2];
            to[5] = from[-1];
        }
    }
}

/* Encrypts or decrypts, depending on the subkeys. */
static struct block transform(struct block block, const uint16_t *keys)
{
    for (int round = 0; round < ROUNDS; round++, keys += ROUND_KEYS) {
        uint16_t a = multiply(block.words[0], keys[0]);
        uint16_t b = block.words[1] + keys[1];
        uint16_t c = block.words[2] + keys[2];
        uint16_t d = multiply(block.words[3], keys[3]);
        uint16_t mixed = multiply(a ^ c, keys[4]);
        uint16_t first_mask = multiply(mixed + (b ^ d), keys[5]);
        uint16_t second_mask = mixed + first_mask;
        block = (struct block){{a ^ first_mask, c ^ first_mask, b ^ second_mask, d ^ second_mask}};
    }
    return (struct block){{multiply(block.words[0], keys[0]), block.words[2] + keys[1],
                           block.words[1] + keys[2], multiply(block.words[3], keys[3])}};
}

static struct block plain_block(size_t index)
{
    return (struct block){{4 * index, 4 * index + 1, 4 * index + 2, 4 * index + 3}};
}

static bool are_equal(struct block left, struct block right)
{
    return !memcmp(&left, &right, sizeof(left));
}

/* The key, the first block and its ciphertext are the cipher's published test vector. */
static const uint16_t KEY[KEY_WORDS] = {1, 2, 3, 4, 5, 6, 7, 8};
static const struct block FIRST_CIPHERTEXT = {{0x11fb, 0xed2b, 0x0198, 0x6de5}};

static void *prepare_cipher(long size)
{
    sgxprof_require(size > 0, "there is at least one byte");
    size_t count = (size + sizeof(struct block) - 1) / sizeof(struct block);
    struct cipher *cipher = sgxprof_allocate(1, sizeof(*cipher) + count * sizeof(struct block));
    cipher->count = count;
    expand_key(KEY, cipher->encrypting);
    invert_subkeys(cipher->encrypting, cipher->decrypting);
    for (size_t i = 0; i < count; i++)
        cipher->blocks[i] = plain_block(i);
    return cipher;
}

static long run_idea(void *opaque)
{
    struct cipher *cipher = opaque;
    for (size_t i = 0; i < cipher->count; i++)
        cipher->blocks[i] = transform(cipher->blocks[i], cipher->encrypting);
    sgxprof_require(are_equal(cipher->blocks[0], FIRST_CIPHERTEXT), "IDEA's test vector");
    for (size_t i = 0; i < cipher->count; i++)
        cipher->blocks[i] = transform(cipher->blocks[i], cipher->decrypting);
    return 1;
}

static void check_plaintext(void *opaque)
{
    struct cipher *cipher = opaque;
    for (size_t i = 0; i < cipher->count; i++)
        sgxprof_require(are_equal(cipher->blocks[i], plain_block(i)), "the blocks decrypt");
    free(cipher);
}

SGXPROF_KERNEL(idea, .prepare = prepare_cipher, .run = run_idea, .clean_up = check_plaintext)
