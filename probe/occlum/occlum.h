/* The probe for Occlum. probe/calls/calls.h has the rules that its code keeps.
 *
 * Occlum's host side, the PAL, has Intel's untrusted runtime linked in and exports none of it. So no
 * library can stand in front of an ECALL. Instead the probe rewrites the PAL's table of OCALLs, in
 * the process's memory, before the enclave exists. */
#pragma once

#include "../calls/stand_ins.h"

/* table.c */
/* Returns the table of OCALLs in the loaded file that has this function. Returns NULL unless
 * exactly one thing in that file has the shape of such a table. */
struct table *table_in_file_of(const void *function);
/* Overwrites all of the table's entries, or returns false and changes none. */
bool table_overwrite(struct table *table, bridge *const *entries);
