/* EREPORT and EGETKEY. Every key derives from the public constant below, so nothing is secret. */
#include <string.h>

#include "softsgx.h"

enum { REPORT_KEY = 3, SEAL_KEY = 4 };
enum { POLICY_MRENCLAVE = 1, POLICY_MRSIGNER = 2 };
enum { SGX_INVALID_ISVSVN = 64, SGX_INVALID_KEYNAME = 256 };

static const uint8_t root_key[16] = "softsgx: no key";

struct key_inputs {
    uint16_t name, policy, isvprodid, isvsvn;
    uint64_t miscselect;
    struct attributes attributes;
    uint8_t mrenclave[32], mrsigner[32], keyid[32];
};

static void report_key(const uint8_t mrenclave[32], struct attributes attributes,
                       const uint8_t keyid[32], uint8_t key[16])
{
    struct key_inputs inputs = {.name = REPORT_KEY, .attributes = attributes};
    memcpy(inputs.mrenclave, mrenclave, 32);
    memcpy(inputs.keyid, keyid, 32);
    aes_cmac(root_key, &inputs, sizeof inputs, key);
}

static void seal_key(const struct enclave *enclave, const struct keyrequest *request,
                     uint8_t key[16])
{
    struct key_inputs inputs = {
        .name = SEAL_KEY,
        .policy = request->policy,
        .isvprodid = enclave->isvprodid,
        .isvsvn = request->isvsvn,
        .miscselect = enclave->secs.miscselect & request->miscmask,
        /* INIT and DEBUG always count. */
        .attributes.flags = enclave->secs.attributes.flags & (request->attribute_mask.flags | 3),
        .attributes.xfrm = enclave->secs.attributes.xfrm & request->attribute_mask.xfrm,
    };
    if (request->policy & POLICY_MRENCLAVE)
        memcpy(inputs.mrenclave, enclave->mrenclave, 32);
    if (request->policy & POLICY_MRSIGNER)
        memcpy(inputs.mrsigner, enclave->mrsigner, 32);
    memcpy(inputs.keyid, request->keyid, 32);
    aes_cmac(root_key, &inputs, sizeof inputs, key);
}

void ereport(const struct enclave *enclave, const struct targetinfo *target, const uint8_t data[64],
             struct report *out)
{
    struct report report = {
        .miscselect = enclave->secs.miscselect,
        .attributes = enclave->secs.attributes,
        .isvprodid = enclave->isvprodid,
        .isvsvn = enclave->isvsvn,
    };
    memcpy(report.mrenclave, enclave->mrenclave, 32);
    memcpy(report.mrsigner, enclave->mrsigner, 32);
    memcpy(report.data, data, 64);

    uint8_t key[16];
    report_key(target->mrenclave, target->attributes, report.keyid, key);
    aes_cmac(key, &report, offsetof(struct report, keyid), report.mac);
    *out = report;
}

/* Returns 0 or an SGX error code. */
unsigned egetkey(const struct enclave *enclave, const struct keyrequest *request, uint8_t key[16])
{
    if (request->name == REPORT_KEY)
        report_key(enclave->mrenclave, enclave->secs.attributes, request->keyid, key);
    else if (request->name != SEAL_KEY)
        return SGX_INVALID_KEYNAME;
    else if (request->isvsvn > enclave->isvsvn)
        return SGX_INVALID_ISVSVN;
    else
        seal_key(enclave, request, key);
    return 0;
}
