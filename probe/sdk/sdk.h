/* The probe for Intel's SGX SDK. It is preloaded in front of the SDK's untrusted runtime, and
 * stands in for its exported functions. probe/calls/calls.h has the rules that its code keeps. */
#pragma once

#include "../calls/stand_ins.h"

#define ERROR_UNEXPECTED 1
/* A process can have this many counted enclaves at once. */
#define MOST_LIVE 256

/* tables.c */
/* Returns the table of OCALLs to give the runtime in place of the user's. */
const struct table *tables_for(struct enclave_record *enclave, const struct table *users);

/* crossing.c */
/* These note which record an enclave's id belongs to. With NULL, its calls are not counted. */
void crossing_created(uint64_t id, struct enclave_record *enclave);
void crossing_destroyed(uint64_t id);
/* Makes an OCALL, and counts it as `call` unless that is NO_CALL. */
int crossing_serve(uint32_t call, bridge *function, void *arguments);

/* entries.c */
/* Makes the runtime that has this function enter its enclaves through the probe. Returns false if
 * it does not use the vDSO, as with a kernel before 5.11. */
bool entries_watch(const void *runtime_function);

/* faults.c */
/* Notes that the thread is entering the enclave with these events, or with NULL that it has left. */
void faults_cross(struct hardware_events *into);
/* Returns the kernel's count of all the calling thread's page faults. */
uint64_t faults_of_thread(void);

/* growth.c */
/* Notes that the calling thread has created an enclave. Its events count if `is_watched`. */
void growth_created(uint64_t id, struct enclave_record *enclave, bool is_watched);
void growth_destroying(uint64_t id);
/* Returns the events of the enclave that contains an address. That is NULL if there is none, and
 * while the enclave is being created or destroyed. */
struct hardware_events *growth_events_at(uint64_t address);
