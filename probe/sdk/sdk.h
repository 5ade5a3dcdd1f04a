/* The probe for Intel's SGX SDK. It is preloaded in front of the SDK's untrusted runtime, and
 * stands in for its exported functions. probe/calls/calls.h has the rules that its code keeps. */
#pragma once

#include "../calls/stand_ins.h"

#define ERROR_UNEXPECTED 1

/* tables.c */
/* Returns the table of OCALLs to give the runtime in place of the user's. */
const struct table *tables_for(struct enclave_record *enclave, const struct table *users);

/* crossing.c */
/* These note which record an enclave's id belongs to. With NULL, its calls are not counted. */
void crossing_created(uint64_t id, struct enclave_record *enclave);
void crossing_destroyed(uint64_t id);
/* Makes an OCALL, and counts it as `call` unless that is NO_CALL. */
int crossing_serve(uint32_t call, bridge *function, void *arguments);
