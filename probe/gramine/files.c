/* Keeps track of which file or socket each descriptor is, and counts the OCALLs and bytes of each.
 * A file's number is its index in the shared memory. Of a socket only the port is kept. */
#include <fcntl.h>
#include <netinet/in.h>

#include "probe.h"

/* This record counts for all the files that found no room. */
#define OTHERS (PROBE_FILES - 1)

static uint16_t *by_fd;

bool files_init(void) { return (by_fd = map_private(MAX_FDS * sizeof(*by_fd))); }

/* Returns the number of the file with this name, and adds it if it is new. Of a long name the end
 * is kept. */
static uint64_t intern(const char *name)
{
    size_t length = strlen(name);
    name += length >= PROBE_NAME_BYTES ? length - (PROBE_NAME_BYTES - 1) : 0;
    uint32_t hash = 0;
    for (const char *at = name; *at; at++)
        hash = hash * 31 + *at;
    for (uint64_t added = 0, tries = 0; tries < 2 * PROBE_FILES; hash++, tries++) {
        uint16_t *bucket = &shared->files_by_hash[hash % (2 * PROBE_FILES)];
        uint64_t file = LOAD(*bucket);
        if (file && file < OTHERS && !strncmp(shared->files[file].name, name, PROBE_NAME_BYTES))
            return file;
        if (file)
            continue;
        if (!added && (added = ADD(shared->files_used, 1) + 1) >= OTHERS)
            return OTHERS;
        strcpy(shared->files[added].name, name);
        if (SWAP_IF(*bucket, 0, added))
            return added;
    }
    return OTHERS;
}

static char *append_number(char *end, unsigned number)
{
    if (number >= 10)
        end = append_number(end, number / 10);
    *end++ = '0' + number % 10;
    *end = 0;
    return end;
}

static uint64_t assign(long fd, uint64_t file)
{
    if (fd >= 0 && fd < MAX_FDS)
        STORE(by_fd[fd], file);
    return file;
}

/* Names a descriptor that the process inherited, or was sent by its parent. */
static uint64_t look_up(int fd)
{
    static const char *const standard[] = {"[stdin]", "[stdout]", "[stderr]"};
    char link[32] = "/proc/self/fd/", path[PROBE_NAME_BYTES] = "";
    if (fd < 3)
        return intern(standard[fd]);
    append_number(link + strlen(link), fd);
    SYS(SYS_readlink, link, path, sizeof(path) - 1);
    return intern(*path == '/' ? path : "[inherited socket]");
}

static uint64_t of_fd(int fd)
{
    if (fd < 0 || fd >= MAX_FDS)
        return 0;
    uint64_t file = LOAD(by_fd[fd]);
    return file ? file : assign(fd, look_up(fd));
}

/* The port is in the same place in both families of addresses. */
static uint64_t of_address(const char *prefix, const void *address)
{
    char name[40];
    sa_family_t family = FIELD(sa_family_t, address, 0);
    if (family != AF_INET && family != AF_INET6)
        return intern("[socket]");
    unsigned port = ntohs(FIELD(in_port_t, address, offsetof(struct sockaddr_in, sin_port)));
    strcpy(append_number(stpcpy(name, prefix), port), "]");
    return intern(name);
}

uint64_t files_of(enum probe_role role, const void *arguments)
{
    switch (role) {
    case PROBE_ON_FD:
    case PROBE_READS:
    case PROBE_WRITES:
    case PROBE_ACCEPTS: return of_fd(FIELD(int, arguments, 0));
    case PROBE_MAPS: return of_fd(FIELD(int, arguments, setup.mmap_fd));
    case PROBE_CLOSES: {
        /* This is done before the call, since another thread may get the number after it. */
        int fd = FIELD(int, arguments, 0);
        uint64_t file = of_fd(fd);
        assign(fd, 0);
        return file;
    }
    default: return 0;
    }
}

/* Returns the pointer at this place in an OCALL's arguments. If the build has something else there,
 * that is reported, and the result is zeros that can be read as a path or an address. */
static const void *pointer_in(const void *arguments, size_t offset)
{
    static const struct sockaddr_in zeros;
    const void *pointer = FIELD(const void *, arguments, offset);
    if (is_mapped((uint64_t)pointer, 1))
        return pointer;
    STORE(shared->trouble, PROBE_UNKNOWN_LAYOUT);
    return &zeros;
}

const char *files_name_of(enum probe_role role, const void *arguments)
{
    if (role == PROBE_OPENS)
        return pointer_in(arguments, 0);
    /* The descriptor of a close must keep its file until the call is counted. */
    uint64_t file = files_of(role == PROBE_CLOSES ? PROBE_ON_FD : role, arguments);
    return shared->files[file].name;
}

/* After each open of such a file, sgxprof must check again which files the enclave has mapped, and
 * that takes more reads than a stack. A log that is reopened for each line need not cause that. */
static bool may_be_mapped(const void *open_arguments)
{
    int flags = FIELD(int, open_arguments, sizeof(const char *));
    return (flags & O_ACCMODE) != O_WRONLY;
}

/* Returns the file of a descriptor that the OCALL has made or named, or 0. */
static uint64_t of_new(enum probe_role role, const void *arguments, long result, uint64_t file)
{
    switch (role) {
    case PROBE_OPENS:
        if (may_be_mapped(arguments))
            ADD(process->opens, 1);
        return assign(result, intern(pointer_in(arguments, 0)));
    case PROBE_MAKES_SOCKET: return assign(result, intern("[socket]"));
    case PROBE_MAKES_PIPE: return assign(result, intern("[pipe]"));
    case PROBE_MAKES_EVENT: return assign(result, intern("[eventfd]"));
    case PROBE_ACCEPTS: return assign(result, file);
    case PROBE_BINDS:
    case PROBE_CONNECTS:
        return assign(FIELD(int, arguments, 0),
                      of_address(role == PROBE_BINDS ? "[socket on port " : "[socket to port ",
                                 pointer_in(arguments, sizeof(int))));
    default: return 0;
    }
}

uint64_t files_note(enum probe_role role, const void *arguments, long result, uint64_t file)
{
    uint64_t made = 0;
    /* A connection that is still being made returns an error too. */
    if (result >= 0 || role == PROBE_CONNECTS)
        made = of_new(role, arguments, result, file);
    if (made)
        file = made;
    else if (role == PROBE_OPENS)
        file = intern("[files that could not be opened]");
    if (!file)
        return 0;
    struct probe_file *totals = &shared->files[file];
    ADD(totals->calls, 1);
    if (role == PROBE_OPENS || (made && role != PROBE_BINDS && role != PROBE_MAKES_SOCKET))
        ADD(totals->opens, 1);
    if (role == PROBE_READS && result > 0)
        ADD(totals->read_bytes, result);
    if (role == PROBE_WRITES && result > 0)
        ADD(totals->written_bytes, result);
    return file;
}
