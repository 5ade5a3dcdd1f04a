/* Asks sgxprof for the calling thread's stack, and keeps the time that this takes in bounds. */
#pragma once

#include "shared.h"

/* Returns when sgxprof has read the request and the stack, or at once if sgxprof is not there. */
void ask(const struct heap_request *request);

/* Is 0 while asking takes little of the program's time, and rises while it takes more. Each step
 * should halve the number of requests. */
unsigned ask_pressure(void);

uint64_t ask_now_ns(void);
