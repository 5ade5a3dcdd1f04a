/* Adds, subtracts, multiplies and divides IEEE 754 doubles with integers alone, rounding to the
 * nearest and ties to even. The parameter is the number of pairs of operands. Each result must
 * equal the CPU's own, bit for bit. The operands are such that no result overflows or underflows. */
#include <stdlib.h>
#include <string.h>

#include "state.h"

#define FRACTION_BITS 52
#define HIDDEN_BIT ((uint64_t)1 << FRACTION_BITS)
#define SIGN_BIT ((uint64_t)1 << 63)
#define BIAS 1023
/* The operands' exponents lie in a range this wide, so an exact sum fits 128 bits. */
#define EXPONENTS 64
/* A quotient needs 53 bits and one to round by, and its first may be zero. */
#define QUOTIENT_BITS 56
#define MOST_PAIRS 100000

typedef unsigned __int128 uint128_t;

/* Its magnitude is significand * 2^exponent. */
struct number {
    bool negative;
    int exponent;
    uint128_t significand;
};

/* These are the bits of doubles. */
struct pair {
    uint64_t left, right, sum, difference, product, quotient;
};

struct pairs {
    long count;
    struct pair items[];
};

static struct number unpack(uint64_t bits)
{
    return (struct number){
        .negative = bits & SIGN_BIT,
        .exponent = (int)((bits & ~SIGN_BIT) >> FRACTION_BITS) - BIAS - FRACTION_BITS,
        .significand = HIDDEN_BIT | (bits & (HIDDEN_BIT - 1)),
    };
}

static int bit_length(uint128_t value)
{
    if (value >> 64)
        return 128 - __builtin_clzll(value >> 64);
    return 64 - __builtin_clzll(value);
}

static uint64_t round_and_pack(struct number number)
{
    if (!number.significand)
        return 0;
    int excess = bit_length(number.significand) - (FRACTION_BITS + 1);
    uint64_t kept;
    if (excess <= 0) {
        kept = number.significand << -excess;
    } else {
        kept = number.significand >> excess;
        uint128_t dropped = number.significand - ((uint128_t)kept << excess);
        uint128_t half = (uint128_t)1 << (excess - 1);
        if (dropped > half || (dropped == half && kept % 2))
            kept++;
    }
    /* If rounding carried out of the fraction, this addition raises the exponent. */
    uint64_t exponent = number.exponent + excess + FRACTION_BITS + BIAS;
    uint64_t magnitude = (exponent << FRACTION_BITS) + (kept - HIDDEN_BIT);
    return number.negative ? magnitude | SIGN_BIT : magnitude;
}

static uint64_t add(uint64_t left, uint64_t right)
{
    bool left_is_larger = (left & ~SIGN_BIT) >= (right & ~SIGN_BIT);
    struct number sum = unpack(left_is_larger ? left : right);
    struct number smaller = unpack(left_is_larger ? right : left);
    sum.significand <<= sum.exponent - smaller.exponent;
    sum.exponent = smaller.exponent;
    if (sum.negative == smaller.negative)
        sum.significand += smaller.significand;
    else
        sum.significand -= smaller.significand;
    return round_and_pack(sum);
}

static uint64_t multiply(uint64_t left, uint64_t right)
{
    struct number product = unpack(left), factor = unpack(right);
    product.negative ^= factor.negative;
    product.exponent += factor.exponent;
    product.significand *= factor.significand;
    return round_and_pack(product);
}

/* This is long division. One more bit at the end says whether anything remained. */
static uint64_t divide(uint64_t left, uint64_t right)
{
    struct number dividend = unpack(left), divisor = unpack(right);
    uint64_t remainder = dividend.significand, quotient = 0;
    for (int i = 0; i < QUOTIENT_BITS; i++) {
        if (remainder >= divisor.significand) {
            remainder -= divisor.significand;
            quotient |= 1;
        }
        remainder <<= 1;
        quotient <<= 1;
    }
    return round_and_pack((struct number){
        .negative = dividend.negative != divisor.negative,
        .exponent = dividend.exponent - divisor.exponent - QUOTIENT_BITS,
        .significand = quotient | (remainder != 0),
    });
}

static uint64_t bits_of(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof(bits));
    return bits;
}

static double random_double(uint64_t *seed)
{
    uint64_t bits = sgxprof_random(seed, 2) ? SIGN_BIT : 0;
    bits |= (BIAS - EXPONENTS / 2 + sgxprof_random(seed, EXPONENTS)) << FRACTION_BITS;
    bits |= sgxprof_random(seed, 1 << FRACTION_BITS / 2) << FRACTION_BITS / 2;
    bits |= sgxprof_random(seed, 1 << FRACTION_BITS / 2);
    double value;
    memcpy(&value, &bits, sizeof(value));
    return value;
}

static void *prepare_pairs(long count)
{
    sgxprof_require(count > 0 && count <= MOST_PAIRS, "there are from 1 to 100,000 pairs");
    struct pairs *pairs = sgxprof_allocate(1, sizeof(*pairs) + count * sizeof(struct pair));
    pairs->count = count;
    uint64_t seed = 0;
    for (long i = 0; i < count; i++) {
        double left = random_double(&seed);
        double right = random_double(&seed);
        pairs->items[i] = (struct pair){
            .left = bits_of(left),
            .right = bits_of(right),
            .sum = bits_of(left + right),
            .difference = bits_of(left - right),
            .product = bits_of(left * right),
            .quotient = bits_of(left / right),
        };
    }
    return pairs;
}

static long run_float_emulation(void *opaque)
{
    const struct pairs *pairs = opaque;
    bool all_equal = true;
    for (long i = 0; i < pairs->count; i++) {
        const struct pair *pair = &pairs->items[i];
        all_equal &= add(pair->left, pair->right) == pair->sum;
        all_equal &= add(pair->left, pair->right ^ SIGN_BIT) == pair->difference;
        all_equal &= multiply(pair->left, pair->right) == pair->product;
        all_equal &= divide(pair->left, pair->right) == pair->quotient;
    }
    sgxprof_require(all_equal, "each result is the CPU's own");
    return 1;
}

SGXPROF_KERNEL(float_emulation, .prepare = prepare_pairs, .run = run_float_emulation,
               .clean_up = free)
