/* Stands in for the functions of Open Enclave 0.19 that create an enclave or cross its boundary.
 *
 * Besides the calls in the user's interface file (EDL), the runtime has a few built in, such as the
 * OCALL that gets the time. The constants and layouts are those of its headers calls.h, host.h,
 * result.h and ecall_context.h, which are not needed to build this. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "open_enclave.h"

#define MOST_LIVE 256
#define CALL_KINDS 4
#define ORIGINAL(index, stand_in) ((__typeof__(stand_in) *)runtime_hooks[index].original)

enum { OE_OK = 0, OE_OUT_OF_THREADS = 6 };
enum { FLAG_DEBUG = 0x1, FLAG_SIMULATE = 0x2, FLAG_DEBUG_AUTO = 0x10 };
/* Each crossing has such a number. With the two for the EDL, the argument points to an index. */
enum { ECALL_INIT = 1, ECALL_OF_EDL = 2, OCALL_OF_EDL = 0x8000, MOST_BUILT_IN = 16 };
/* These are the rows and the columns of an enclave record's `switchless`. */
enum { OCALL_ROW = 0, ECALL_ROW = 1, SERVED = 0, MISSED = 1 };

struct ecall_context {
    uint64_t others[11];
    uint64_t exit_rip, exit_rbp, exit_rsp; /* Only a debug enclave fills these in. */
};

/* These are the enclaves that exist, or are being created. */
static struct live {
    bool is_taken;
    void *handle;
    struct enclave_record *record;
    const char *const *ecall_names;
    void *const *ocall_bridges;
    uint32_t ecall_count, ocall_count;
    uint64_t bias; /* This is that of the file that has the two tables. */
} live[MOST_LIVE];

/* These cache the id + 1 of each call, by its enclave's record, its kind and its index. */
static uint32_t edl_ids[MOST_ENCLAVES][CALL_KINDS][MOST_CALLS];
static uint32_t built_in_ids[MOST_ENCLAVES][CALL_KINDS][MOST_BUILT_IN];

struct switchless_ecall {
    uint32_t call;
    struct visit visit;
    bool fell_back;
};

static __thread __attribute__((tls_model("initial-exec"))) struct {
    struct live *creating;
    struct switchless_ecall *waiting;
} own;

static struct live *live_of(const void *handle)
{
    for (size_t i = 0; handle && i < MOST_LIVE; i++)
        if (LOAD(live[i].handle) == handle)
            return &live[i];
    return NULL;
}

static void forget(struct live *enclave, void *handle)
{
    if (enclave && SWAP_IF(enclave->handle, handle, NULL))
        STORE(enclave->is_taken, false);
}

/* A record's `bridge` is where the host's file has an ECALL's name, or an OCALL's function. */
static uint32_t edl_call(const struct live *enclave, enum call_kind kind, uint64_t index)
{
    bool is_ecall = kind == KIND_ECALL || kind == KIND_SWITCHLESS_ECALL;
    if (index >= (is_ecall ? enclave->ecall_count : enclave->ocall_count))
        return NO_CALL;
    if (index >= MOST_CALLS) {
        STORE(shared->overflowed, true);
        return NO_CALL;
    }
    const void *entry = is_ecall ? enclave->ecall_names[index] : enclave->ocall_bridges[index];
    uint64_t number = enclave->record - shared->enclaves;
    struct call_record call = {number, kind, index, (uint64_t)entry - enclave->bias};
    return registry_cached_call(&edl_ids[number][kind][index], call);
}

/* Returns the id of a crossing. A call that is built in has no `bridge`. */
static uint32_t crossing_call(const struct live *enclave, enum call_kind kind, uint16_t function,
                              const uint64_t *argument)
{
    if (function == (kind == KIND_ECALL ? ECALL_OF_EDL : OCALL_OF_EDL))
        return argument ? edl_call(enclave, kind, *argument) : NO_CALL;
    uint64_t index = function & ~OCALL_OF_EDL, number = enclave->record - shared->enclaves;
    if (index >= MOST_BUILT_IN)
        return NO_CALL;
    struct call_record call = {number, kind, index, 0};
    return registry_cached_call(&built_in_ids[number][kind][index], call);
}

/* Edgeless RT takes `RUNTIME:PROGRAM` for a path, and the program has the enclave's settings. */
static const char *resolve(const char *path, char *buffer)
{
    const char *colon = strchr(path, ':');
    if (realpath(path, buffer) || (colon && realpath(colon + 1, buffer)))
        return buffer;
    return path;
}

static const char *path_of(const struct loaded_file *file, char *buffer)
{
    return realpath(*file->name ? file->name : "/proc/self/exe", buffer) ?: file->name;
}

/* Returns a place among the live enclaves for one that is about to be created, or NULL. */
static struct live *begin_creation(const char *path, const void *table)
{
    char enclave_path[PATH_MAX], host_path[PATH_MAX];
    struct loaded_file host, runtime;
    if (!path || !loaded_file_of(table, &host) ||
        !loaded_file_of(runtime_hooks[HOOK_CREATE].function, &runtime))
        return NULL;
    struct enclave_record *record =
        registry_hosted_enclave(resolve(path, enclave_path), path_of(&host, host_path));
    if (record)
        snprintf(record->runtime, RECORD_PATH_BYTES, "%.*s", RECORD_PATH_BYTES - 1,
                 path_of(&runtime, host_path));
    for (struct live *enclave = live; record && enclave < live + MOST_LIVE; enclave++) {
        if (SWAP_IF(enclave->is_taken, false, true)) {
            enclave->record = record;
            enclave->bias = host.bias;
            return enclave;
        }
    }
    STORE(shared->overflowed, true);
    return NULL;
}

static int create(const char *path, int type, uint32_t flags, const void *settings,
                  uint32_t setting_count, void *const *ocall_bridges, uint32_t ocall_count,
                  const char *const *ecall_names, uint32_t ecall_count, void **handle_ret)
{
    int saved_errno = errno;
    struct live *enclave = begin_creation(path, ocall_bridges), *outer = own.creating;
    errno = saved_errno;
    if (enclave) {
        enclave->ecall_names = ecall_names;
        enclave->ecall_count = ecall_names ? ecall_count : 0;
        enclave->ocall_bridges = ocall_bridges;
        enclave->ocall_count = ocall_count;
        /* With FLAG_DEBUG_AUTO the signed file decides, which sgxprof looks up. */
        enclave->record->is_debug = (flags & (FLAG_DEBUG | FLAG_DEBUG_AUTO)) != 0;
        enclave->record->is_simulated = (flags & FLAG_SIMULATE) != 0;
    }
    own.creating = enclave;
    uint64_t start_ns = threads_unheld_ns();
    int result =
        ORIGINAL(HOOK_CREATE, create)(path, type, flags, settings, setting_count, ocall_bridges,
                                      ocall_count, ecall_names, ecall_count, handle_ret);
    own.creating = outer;
    if (enclave && result == OE_OK) {
        SWAP_IF(enclave->record->first_ns, 0, now_ns());
        ADD(enclave->record->created, 1);
        ADD(enclave->record->creating_ns, threads_unheld_ns() - start_ns);
    } else if (enclave) {
        forget(enclave, enclave->handle);
    }
    return result;
}

static int terminate(void *handle)
{
    struct live *enclave = live_of(handle);
    if (enclave)
        threads_ask_for_peaks();
    int result = ORIGINAL(HOOK_TERMINATE, terminate)(handle);
    if (result == OE_OK)
        forget(enclave, handle);
    return result;
}

/* An enclave's first ECALL comes before `create` returns its handle, and so must reveal that. */
static struct live *enclave_of_ecall(void *handle, uint16_t function)
{
    if (function == ECALL_INIT && own.creating && !own.creating->handle) {
        forget(live_of(handle), handle); /* An earlier enclave had the same address. */
        STORE(own.creating->handle, handle);
    }
    struct live *enclave = live_of(handle);
    if (handle && !enclave && !LOAD(shared->overflowed))
        report_trouble(PROBE_UNKNOWN_TABLE);
    return enclave;
}

/* This is the argument of ECALL_OF_EDL. */
struct edl_ecall {
    uint64_t index, input, input_bytes, output, output_bytes, written_bytes;
    uint32_t result;
};

/* An ECALL can fail on its way in, in the enclave's dispatcher, or in the EDL's generated code. */
static uint32_t outcome_of(int result, uint64_t dispatcher_result, const struct edl_ecall *request)
{
    if (result != OE_OK)
        return result;
    return dispatcher_result != OE_OK ? dispatcher_result : request->result;
}

static int ecall(void *handle, uint16_t function, const uint64_t *argument, uint64_t *result_ret)
{
    struct live *enclave = enclave_of_ecall(handle, function);
    struct call_slot *slot = enclave ? threads_own_slot() : NULL;
    uint32_t call = slot ? crossing_call(enclave, KIND_ECALL, function, argument) : NO_CALL;
    if (call == NO_CALL)
        return ORIGINAL(HOOK_ECALL, ecall)(handle, function, argument, result_ret);
    if (own.waiting) { /* No worker was free, so it counts as the ordinary ECALL that it now is. */
        timing_cancel(slot, own.waiting->call, &own.waiting->visit);
        own.waiting->fell_back = true;
        own.waiting = NULL;
    }
    struct ecall_site outer = timing_enter_from(slot, __builtin_frame_address(0));
    struct visit visit = timing_begin(slot, call, PLACE_INSIDE);
    int result = ORIGINAL(HOOK_ECALL, ecall)(handle, function, argument, result_ret);
    if (result == OE_OUT_OF_THREADS) { /* The call never entered the enclave. */
        ADD(enclave->record->out_of_tcs, 1);
        timing_cancel(slot, call, &visit);
    } else {
        timing_end(slot, call, &visit);
        if (function == ECALL_OF_EDL && argument && result_ret)
            registry_outcome(enclave->record,
                             outcome_of(result, *result_ret, (const struct edl_ecall *)argument));
    }
    slot->site = outer;
    return result;
}

static uint32_t switchless_call_named(const struct live *enclave, const char *name)
{
    for (uint32_t index = 0; name && index < enclave->ecall_count; index++)
        if (!strcmp(enclave->ecall_names[index], name))
            return edl_call(enclave, KIND_SWITCHLESS_ECALL, index);
    return NO_CALL;
}

static int switchless_ecall(void *handle, uint64_t *id, const char *name, const void *input,
                            size_t input_bytes, void *output, size_t output_bytes,
                            size_t *written_ret)
{
    __auto_type original = ORIGINAL(HOOK_SWITCHLESS_ECALL, switchless_ecall);
    struct live *enclave = live_of(handle);
    struct call_slot *slot = enclave ? threads_own_slot() : NULL;
    uint32_t call = slot ? switchless_call_named(enclave, name) : NO_CALL;
    if (call == NO_CALL)
        return original(handle, id, name, input, input_bytes, output, output_bytes, written_ret);
    struct ecall_site outer = timing_enter_from(slot, __builtin_frame_address(0));
    struct switchless_ecall request = {call, timing_begin(slot, call, PLACE_OUTSIDE), false};
    own.waiting = &request;
    int result = original(handle, id, name, input, input_bytes, output, output_bytes, written_ret);
    own.waiting = NULL;
    if (!request.fell_back) {
        timing_end(slot, call, &request.visit);
        registry_outcome(enclave->record, result);
    }
    ADD(enclave->record->switchless[ECALL_ROW][request.fell_back ? MISSED : SERVED], 1);
    slot->site = outer;
    return result;
}

/* Every OCALL that leaves the enclave passes here. Bits 32 to 47 of `code` say which it is. */
static int ocall(uint64_t code, const uint64_t *argument, uint64_t *code_ret, uint64_t *result_ret,
                 void *tcs, void *handle, const struct ecall_context *context)
{
    __auto_type original = ORIGINAL(HOOK_OCALL, ocall);
    struct live *enclave = live_of(handle);
    struct call_slot *slot = enclave ? this_thread.slot : NULL;
    uint32_t call = slot ? crossing_call(enclave, KIND_OCALL, code >> 32, argument) : NO_CALL;
    if (call == NO_CALL)
        return original(code, argument, code_ret, result_ret, tcs, handle, context);
    struct call_site site = {context->exit_rip, context->exit_rsp, context->exit_rbp};
    struct visit visit = timing_begin(slot, call, PLACE_IN_OCALL);
    int result = original(code, argument, code_ret, result_ret, tcs, handle, context);
    slot->ocall_site = site;
    timing_end(slot, call, &visit);
    return result;
}

/* This runs an OCALL of the EDL. A thread that gets here from no ECALL is a switchless worker. */
static int host_function(const uint64_t *argument, void *handle)
{
    struct live *enclave = live_of(handle);
    struct call_slot *slot = enclave && argument ? threads_own_slot() : NULL;
    bool is_worker = slot && slot->place == PLACE_OUTSIDE;
    uint32_t call = is_worker ? edl_call(enclave, KIND_SWITCHLESS_OCALL, *argument) : NO_CALL;
    if (call == NO_CALL)
        return ORIGINAL(HOOK_HOST_FUNCTION, host_function)(argument, handle);
    ADD(enclave->record->switchless[OCALL_ROW][SERVED], 1);
    struct visit visit = timing_begin(slot, call, PLACE_IN_OCALL);
    int result = ORIGINAL(HOOK_HOST_FUNCTION, host_function)(argument, handle);
    timing_end(slot, call, &visit);
    return result;
}

struct hook runtime_hooks[HOOK_COUNT] = {
    [HOOK_CREATE] = {.name = "oe_create_enclave", .stand_in = create},
    [HOOK_TERMINATE] = {.name = "oe_terminate_enclave", .stand_in = terminate, .is_optional = true},
    [HOOK_ECALL] = {.name = "oe_ecall", .stand_in = ecall},
    [HOOK_SWITCHLESS_ECALL] = {.name = "oe_switchless_call_enclave_function",
                               .stand_in = switchless_ecall,
                               .is_optional = true},
    [HOOK_OCALL] = {.name = "__oe_host_stack_bridge", .stand_in = ocall},
    [HOOK_HOST_FUNCTION] = {.name = "oe_handle_call_host_function", .stand_in = host_function},
};
