/* The enclaves of this process. Gramine's loader has one, and a host program any number. */
#include "softsgx.h"

struct enclave enclaves[MAX_ENCLAVES];
static size_t ever_taken;
static bool busy;

struct enclave *enclave_create(void)
{
    size_t index = 0;
    lock(&busy);
    while (index < MAX_ENCLAVES && enclaves[index].is_taken)
        index++;
    if (index == MAX_ENCLAVES)
        fatal("too many enclaves at once");
    enclaves[index] = (struct enclave){.is_taken = true, .description = debug_access_slot(index)};
    __atomic_store_n(&ever_taken, MAX(ever_taken, index + 1), __ATOMIC_RELEASE);
    unlock(&busy);
    return &enclaves[index];
}

void enclave_destroy(struct enclave *enclave)
{
    if (enclave->secs.size) {
        memory_tear_down(enclave);
        memory_deinit(enclave);
    }
    __atomic_store_n(&enclave->is_taken, false, __ATOMIC_RELEASE);
}

struct enclave *enclave_at(uint64_t address)
{
    size_t count = __atomic_load_n(&ever_taken, __ATOMIC_ACQUIRE);
    for (struct enclave *enclave = enclaves; enclave < enclaves + count; enclave++) {
        uint64_t size = __atomic_load_n(&enclave->secs.size, __ATOMIC_ACQUIRE);
        if (address - enclave->secs.base < size)
            return enclave;
    }
    return NULL;
}
