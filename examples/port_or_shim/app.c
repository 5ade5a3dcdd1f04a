/* The port to Intel's SDK. Only the secret table is in the enclave, so the cache misses are not
 * encrypted, and each call is an ECALL.
 * usage: app STEPS_PER_CALL TOTAL_STEPS TABLE_MIB */
#include <sgx_urts.h>

#include "rounds.h"
#include "secret_u.h"

static sgx_enclave_id_t enclave;

static uint64_t call_enclave(long steps)
{
    uint64_t state;
    sgx_status_t status = walk_secret(enclave, &state, steps);
    if (status)
        errx(1, "the ECALL failed with 0x%x", status);
    return state;
}

int main(int argc, char **argv)
{
    sgx_status_t status = sgx_create_enclave("enclave.signed.so", 1, NULL, NULL, &enclave, NULL);
    if (status)
        errx(1, "creating the enclave failed with 0x%x", status);
    run_rounds(argc, argv, call_enclave);
    sgx_destroy_enclave(enclave);
    return 0;
}
