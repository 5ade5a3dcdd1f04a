/* libFuzzer's entry into the profile reader. Besides not crashing, it must count the same
 * wherever the input is split. */
#include <assert.h>

#include "../../collectors/native/gramine/perf_data.h"
#include "../../collectors/native/unwind/debug_info.h"

/* The files of the sample profiles, and landmarks in the program whose real stack is a seed. */
static const struct sgxprof_landmark_name landmarks[] = {
    {SGXPROF_ROLE_PAL, SGXPROF_LANDMARK_NONE, "libpal.so"},
    {SGXPROF_ROLE_PAL, SGXPROF_LANDMARK_HANDLER, "_PalExceptionHandler"},
    {SGXPROF_ROLE_LIBOS, SGXPROF_LANDMARK_NONE, "libsysdb.so"},
    {SGXPROF_ROLE_LIBOS, SGXPROF_LANDMARK_SYSCALL_ENTRY, "libos_syscall_entry"},
    {SGXPROF_ROLE_PROGRAM, SGXPROF_LANDMARK_SYSCALL_ENTRY, "middle"},
    {SGXPROF_ROLE_PROGRAM, SGXPROF_LANDMARK_HANDLER, "main"},
};

static uint64_t count_samples(const uint8_t *bytes, size_t size, size_t split)
{
    struct sgxprof_profile profile;
    struct sgxprof_space space = {0};
    size_t first, second;
    sgxprof_profile_init(&profile);
    profile.landmarks = landmarks;
    profile.landmark_count = sizeof(landmarks) / sizeof(landmarks[0]);
    if (!sgxprof_perf_data_feed(&profile, &space, bytes, split, &first)) {
        assert(first <= split);
        sgxprof_perf_data_feed(&profile, &space, bytes + first, size - first, &second);
        assert(first + second <= size);
    }

    uint64_t samples = 0;
    for (uint32_t id = 0; id < profile.stacks.count; id++) {
        const struct sgxprof_stack *stack = sgxprof_table_key(&profile.stacks, id);
        assert(stack->depth >= 1 && stack->depth <= SGXPROF_MAX_DEPTH);
        samples += ((struct sgxprof_counts *)sgxprof_table_value(&profile.stacks, id))->samples;
    }
    for (uint32_t id = 0; id < profile.locations.count; id++) {
        const struct sgxprof_location *location = sgxprof_profile_location(&profile, id);
        struct sgxprof_source sources[4];
        uint64_t start;
        if (location->module && location->module->state == SGXPROF_MODULE_OPEN) {
            sgxprof_debug_sources(location->module, location->address, true, 4, sources);
            sgxprof_module_function(location->module, location->address);
            sgxprof_module_function_start(location->module, location->address, &start);
        }
    }
    sgxprof_space_deinit(&space);
    sgxprof_profile_deinit(&profile);
    return samples;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    assert(count_samples(bytes, size, size) == count_samples(bytes, size, size / 3));
    return 0;
}
