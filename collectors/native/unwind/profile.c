/* Collects modules, locations and distinct stacks. profile.h has the contracts. */
#include "profile.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

void sgxprof_profile_init(struct sgxprof_profile *profile)
{
    *profile = (struct sgxprof_profile){0};
    sgxprof_table_init(&profile->modules, sizeof(struct sgxprof_module *));
    sgxprof_table_init(&profile->locations, sizeof(struct sgxprof_location *));
    sgxprof_table_init(&profile->stacks, sizeof(struct sgxprof_counts));
}

void sgxprof_profile_deinit(struct sgxprof_profile *profile)
{
    for (uint32_t id = 0; id < profile->locations.count; id++) {
        struct sgxprof_location *location = sgxprof_profile_location(profile, id);
        if (location)
            sgxprof_frame_destroy(location->frame);
        free(location);
    }
    for (uint32_t id = 0; id < profile->modules.count; id++)
        sgxprof_module_destroy(
            *(struct sgxprof_module **)sgxprof_table_value(&profile->modules, id));
    sgxprof_table_deinit(&profile->modules);
    sgxprof_table_deinit(&profile->locations);
    sgxprof_table_deinit(&profile->stacks);
}

void sgxprof_space_deinit(struct sgxprof_space *space)
{
    free(space->mappings);
    free(space->cache);
    *space = (struct sgxprof_space){.pid = space->pid,
                                    .started = space->started,
                                    .is_held = space->is_held,
                                    .compiler = space->compiler,
                                    .interpreter = space->interpreter,
                                    .discover = space->discover};
}

int sgxprof_space_map(struct sgxprof_space *space, struct sgxprof_mapping mapping)
{
    if (SGXPROF_RESERVE(space->mappings, space->mapping_capacity, space->mapping_count + 1))
        return -ENOMEM;
    space->mappings[space->mapping_count++] = mapping;
    free(space->cache);
    space->cache = NULL;
    return 0;
}

static enum sgxprof_role role_of(const struct sgxprof_profile *profile, const char *path)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    for (size_t i = 0; i < profile->landmark_count; i++)
        if (!profile->landmarks[i].landmark && !strcmp(name, profile->landmarks[i].name))
            return profile->landmarks[i].role;
    return !strncmp(name, "ld-", 3) && strstr(name, ".so") ? SGXPROF_ROLE_LINKER
                                                           : SGXPROF_ROLE_PROGRAM;
}

struct sgxprof_module *sgxprof_profile_module(struct sgxprof_profile *profile, const char *path)
{
    uint32_t id;
    if (sgxprof_table_intern(&profile->modules, path, strlen(path), &id))
        return NULL;
    struct sgxprof_module **module = sgxprof_table_value(&profile->modules, id);
    if (!*module && (*module = sgxprof_module_create(path, id)))
        (*module)->role = role_of(profile, path);
    return *module;
}

struct sgxprof_module *sgxprof_profile_file(struct sgxprof_profile *profile, const char *path)
{
    struct stat status;
    if (strncmp(path, "/proc/", strlen("/proc/")) || stat(path, &status))
        return sgxprof_profile_module(profile, path);
    for (uint32_t id = 0; id < profile->modules.count; id++) {
        struct sgxprof_module *module =
            *(struct sgxprof_module **)sgxprof_table_value(&profile->modules, id);
        if (module && module->state == SGXPROF_MODULE_OPEN && module->device == status.st_dev &&
            module->inode == status.st_ino)
            return module;
    }
    return sgxprof_profile_module(profile, path);
}

static enum sgxprof_landmark find_landmark(const struct sgxprof_profile *profile,
                                           struct sgxprof_module *module, uint64_t address)
{
    const struct sgxprof_symbol *function = NULL;
    for (size_t i = 0; i < profile->landmark_count; i++) {
        const struct sgxprof_landmark_name *entry = &profile->landmarks[i];
        if (!entry->landmark || entry->role != module->role)
            continue;
        if (!function && !(function = sgxprof_module_function(module, address)))
            break;
        if (!strcmp(function->name, entry->name))
            return entry->landmark == SGXPROF_LANDMARK_HANDLER && address == function->start
                       ? SGXPROF_LANDMARK_HANDLER_ENTRY
                       : entry->landmark;
    }
    return SGXPROF_LANDMARK_NONE;
}

/* A profile has no build IDs, but a mapping that no segment explains proves another build. */
static bool find_segment(const struct sgxprof_mapping *mapping, struct sgxprof_span *span_ret)
{
    for (size_t i = 0; i < mapping->module->segment_count; i++)
        if (sgxprof_module_code_span(mapping->module, i, span_ret) &&
            span_ret->offset == mapping->offset && span_ret->size == mapping->size)
            return true;
    mapping->module->state = SGXPROF_MODULE_CHANGED;
    return false;
}

static struct sgxprof_frame *find_frame(const struct sgxprof_profile *profile,
                                        struct sgxprof_module *module, uint64_t address)
{
    struct sgxprof_languages *languages = profile->languages;
    if (languages && !module->recognised && module->role == SGXPROF_ROLE_PROGRAM)
        module->help = languages->recognise(languages, module);
    module->recognised = true;
    struct sgxprof_frame *own =
        module->help & SGXPROF_HELP_RULES ? languages->rule(languages, module, address) : NULL;
    return own ?: sgxprof_frame_create(module, address);
}

static const struct sgxprof_mapping *find_mapping(const struct sgxprof_space *space,
                                                  uint64_t address)
{
    for (size_t i = space->mapping_count; i--;)
        if (address - space->mappings[i].start < space->mappings[i].size)
            return &space->mappings[i];
    return NULL;
}

const struct sgxprof_location *sgxprof_profile_locate_slowly(struct sgxprof_profile *profile,
                                                             struct sgxprof_space *space,
                                                             uint64_t address, bool is_return)
{
    const struct sgxprof_mapping *mapping = find_mapping(space, address - is_return);
    if (!mapping && space->discover) {
        if (space->discover(space, profile, address - is_return))
            return NULL;
        mapping = find_mapping(space, address - is_return);
    }

    uint64_t key[3] = {0};
    if (mapping) {
        key[0] = mapping->module->id + 1;
        key[1] = address - mapping->start + mapping->offset;
        key[2] = is_return;
    }
    uint32_t id;
    if (sgxprof_table_intern(&profile->locations, key, sizeof(key), &id))
        return NULL;
    struct sgxprof_location **slot = sgxprof_table_value(&profile->locations, id),
                            *location = *slot;
    if (!location) {
        if (!(location = *slot = calloc(1, sizeof(*location))))
            return NULL;
        location->id = id;
        location->offset = key[1];
        location->module = mapping ? mapping->module : NULL;
        struct sgxprof_span span;
        if (mapping && sgxprof_module_open(mapping->module, profile->profiled_ns) &&
            find_segment(mapping, &span)) {
            location->address = address - is_return - mapping->start + span.address;
            location->landmark = find_landmark(profile, location->module, location->address);
            location->frame = find_frame(profile, location->module, location->address);
        }
    }

    if (!mapping && space->discover) /* It may be mapped next time, so it is not cached. */
        return location;
    if (!space->cache && !(space->cache = calloc(1 << SGXPROF_CACHE_BITS, sizeof(*space->cache))))
        return NULL;
    uint64_t cache_key = address << 1 | is_return;
    space->cache[sgxprof_cache_slot(cache_key)] = (struct sgxprof_cached){cache_key, location};
    return location;
}

int sgxprof_profile_count(struct sgxprof_profile *profile, struct sgxprof_space *space,
                          struct sgxprof_stack *stack, struct sgxprof_counts counts,
                          uint32_t *id_ret)
{
    if (!space->started) {
        const struct sgxprof_module *root =
            sgxprof_profile_location(profile, stack->locations[stack->depth - 1])->module;
        space->started = root && root->role == SGXPROF_ROLE_PROGRAM;
    }
    stack->pid = space->pid;
    if (profile->in_load)
        stack->phase = SGXPROF_PHASE_LOAD;
    else
        stack->phase = space->started ? SGXPROF_PHASE_RUN : SGXPROF_PHASE_STARTUP;
    size_t size = offsetof(struct sgxprof_stack, locations) + stack->depth * sizeof(uint32_t);
    if (sgxprof_table_intern(&profile->stacks, stack, size, id_ret))
        return -ENOMEM;
    struct sgxprof_counts *sum = sgxprof_table_value(&profile->stacks, *id_ret);
    sum->samples += counts.samples;
    sum->request_bytes += counts.request_bytes;
    sum->host_ns += counts.host_ns;
    sum->stacks_read += counts.stacks_read;
    sum->weight_squares += counts.weight_squares;
    return 0;
}
