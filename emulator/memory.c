/*
 * The state of each enclave page (the EPCM) and paging. A page that the enclave may not use right
 * now is PROT_NONE; eviction never moves its contents.
 */
#include <string.h>

#include "softsgx.h"

/* One instruction can need several pages at once, and so can every other thread. */
#define MIN_PAGEABLE 64

static bool busy;
static bool paging;
/* All enclaves of the process share the EPC. */
static size_t pinned_count, pageable_count;

static void *scratch_page;

static size_t page_of(const struct enclave *enclave, uint64_t address)
{
    return (address - enclave->secs.base) / PAGE;
}

static uint64_t address_of(const struct enclave *enclave, size_t page)
{
    return enclave->secs.base + page * PAGE;
}

static size_t first_page(const struct enclave *enclave)
{
    return page_of(enclave, enclave->lowest_mapped);
}

static size_t page_count(const struct enclave *enclave) { return enclave->secs.size / PAGE; }

static struct enclave *owner_of(uint64_t address)
{
    struct enclave *enclave = enclave_at(address);
    if (!enclave)
        fatal("a page that must lie in an enclave does not");
    return enclave;
}

static bool is_pageable(unsigned state)
{
    return (state & (PAGE_RESIDENT | PAGE_PINNED)) == PAGE_RESIDENT;
}

static void set_state(struct enclave *enclave, size_t page, unsigned state)
{
    unsigned old = enclave->states[page];
    enclave->valid_pages += !!(state & PAGE_VALID) - !!(old & PAGE_VALID);
    pinned_count += !!(state & PAGE_PINNED) - !!(old & PAGE_PINNED);
    pageable_count += is_pageable(state) - is_pageable(old);
    enclave->states[page] = (state & ~PAGE_QUEUED) | (old & PAGE_QUEUED);
    if (paging && is_pageable(state) && !(old & PAGE_QUEUED)) {
        enclave->states[page] |= PAGE_QUEUED;
        eviction_push(address_of(enclave, page));
    }
}

static int protection(struct enclave *enclave, size_t page)
{
    unsigned state = enclave->states[page];
    if ((state & (PAGE_VALID | PAGE_PENDING | PAGE_RESIDENT)) != (PAGE_VALID | PAGE_RESIDENT) ||
        !(state & PAGE_PERMS))
        return PROT_NONE;
    return (state & PAGE_PERMS) | PROT_READ;
}

static bool try_protect(struct enclave *enclave, size_t page, size_t end)
{
    while (page < end) {
        size_t run = page;
        while (page < end && protection(enclave, page) == protection(enclave, run))
            page++;
        if (sys(mprotect, address_of(enclave, run), (page - run) * PAGE, protection(enclave, run)) <
            0)
            return false;
    }
    return true;
}

/* Returns the address of the page that it evicted, or 0 if the entry was stale. */
static uint64_t evict_oldest(void)
{
    uint64_t address = eviction_pop();
    struct enclave *enclave = owner_of(address);
    size_t page = page_of(enclave, address);
    enclave->states[page] &= ~PAGE_QUEUED;
    if (!is_pageable(enclave->states[page]))
        return 0;
    set_state(enclave, page, enclave->states[page] & ~PAGE_RESIDENT);
    ledger_total(EVICTIONS);
    return address;
}

/* Makes the host's protection of these pages match their state. */
static void protect(struct enclave *enclave, size_t page, size_t end)
{
    if (try_protect(enclave, page, end))
        return;
    /* Scattered resident pages have used up vm.max_map_count. Start over with none. */
    while (!eviction_is_empty())
        evict_oldest();
    for (struct enclave *each = enclaves; each < enclaves + MAX_ENCLAVES; each++)
        if (each->secs.size && !try_protect(each, first_page(each), page_count(each)))
            fatal("mprotect failed; is vm.max_map_count too low?");
}

static void make_resident(struct enclave *enclave, size_t page)
{
    size_t epc_pages = (knobs.epc_mib << 20) / PAGE;
    while (epc_pages && pageable_count >= MIN_PAGEABLE &&
           pageable_count + pinned_count >= epc_pages) {
        uint64_t victim = evict_oldest();
        if (!victim)
            continue;
        struct enclave *loser = owner_of(victim);
        protect(loser, page_of(loser, victim), page_of(loser, victim) + 1);
    }
    set_state(enclave, page, enclave->states[page] | PAGE_RESIDENT | PAGE_TOUCHED);
    protect(enclave, page, page + 1);
}

/*
 * The kernel counts the SIGSEGV behind an emulated fault in perf's page-faults, but not in
 * ru_minflt. Populating a page does the opposite, so the two add up to one fault of the driver's.
 */
static void populate(uint64_t address) { sys(madvise, address, PAGE, MADV_POPULATE_WRITE); }

/* An evicted page never left memory, so another one is populated in its place. */
static void populate_scratch(void)
{
    sys(madvise, scratch_page, PAGE, MADV_DONTNEED);
    sys(madvise, scratch_page, PAGE, MADV_POPULATE_READ);
}

void memory_init(struct enclave *enclave, const struct secs *secs)
{
    /* The size comes last, since with it other threads find the enclave. */
    struct secs without_size = *secs;
    without_size.size = 0;
    lock(&busy);
    enclave->secs = without_size;
    enclave->states = allocate(secs->size / PAGE * sizeof *enclave->states);
    __atomic_store_n(&enclave->secs.size, secs->size, __ATOMIC_RELEASE);
    paging = knobs.epc_mib || knobs.first_touch;
    if (paging) {
        eviction_fit_enclaves();
        scratch_page = scratch_page ?: allocate(PAGE);
    }
    unlock(&busy);
}

/* Gives the enclave's share of the EPC back. */
void memory_deinit(struct enclave *enclave)
{
    size_t pages = page_count(enclave);
    __atomic_store_n(&enclave->description->end, 0, __ATOMIC_RELEASE);
    lock(&busy);
    for (size_t page = 0; page < pages; page++)
        if (enclave->states[page])
            set_state(enclave, page, 0);
    __atomic_store_n(&enclave->secs.size, 0, __ATOMIC_RELEASE);
    if (paging)
        eviction_fit_enclaves();
    unlock(&busy);
    sys(munmap, enclave->states, pages * sizeof *enclave->states);
}

/* The thread that held the lock at a fork is not in the child. */
void memory_unlock_in_child(void) { unlock(&busy); }

static void update(uint64_t address, size_t size, unsigned keep, unsigned add)
{
    struct enclave *enclave = owner_of(address);
    size_t first = page_of(enclave, address), end = page_of(enclave, address + size);
    bool changed = false;
    lock(&busy);
    for (size_t page = first; page < end; page++) {
        int before = protection(enclave, page);
        set_state(enclave, page, (enclave->states[page] & keep) | add);
        changed |= protection(enclave, page) != before;
    }
    if (changed)
        protect(enclave, first, end);
    unlock(&busy);
}

void memory_add(uint64_t address, size_t size, unsigned perms, bool pinned)
{
    unsigned residence = pinned ? PAGE_PINNED | PAGE_RESIDENT : paging ? 0 : PAGE_RESIDENT;
    update(address, size, 0, PAGE_VALID | perms | residence);
}

void memory_add_tcs(uint64_t address, size_t size)
{
    struct description *description = owner_of(address)->description;
    update(address, size, 0,
           PAGE_VALID | PROT_READ | PROT_WRITE | PAGE_PINNED | PAGE_RESIDENT | PAGE_TCS);
    description->first_tcs = MIN(description->first_tcs ?: address, address);
    description->last_tcs = MAX(description->last_tcs, address + size - PAGE);
}

/* Completes the description for readers, once the enclave is built. */
void memory_describe(const struct enclave *enclave)
{
    struct description *description = enclave->description;
    size_t end = page_count(enclave);
    for (size_t page = first_page(enclave); page < end && !description->sparse; page++)
        description->sparse = !(enclave->states[page] & PAGE_VALID);
    description->debug = enclave->secs.attributes.flags & ATTR_DEBUG;
    description->states = (uint64_t)enclave->states;
    description->base = enclave->secs.base;
    description->start = enclave->lowest_mapped;
    __atomic_store_n(&description->end, address_of(enclave, end), __ATOMIC_RELEASE);
}

void memory_pin(uint64_t address, size_t size)
{
    update(address, size, ~0U, PAGE_PINNED | PAGE_RESIDENT);
}

void memory_change_perms(uint64_t address, size_t size, unsigned keep, unsigned add)
{
    update(address, size, keep | ~PAGE_PERMS, add & PAGE_PERMS);
}

void memory_remove(uint64_t address, size_t size)
{
    update(address, size, 0, 0);
    sys(madvise, address, size, MADV_DONTNEED);
}

/* As the enclave or its process ends, the driver removes each page that the enclave still has. */
void memory_tear_down(struct enclave *enclave)
{
    size_t pages = __atomic_exchange_n(&enclave->valid_pages, 0, __ATOMIC_RELAXED);
    ledger_count(TEARDOWN, pages);
    ledger_wait(TEARDOWN, pages * knobs.page_remove_ns);
}

/* EACCEPT of a new page. Returns whether it had to be added first, which takes a page fault. */
bool memory_accept(uint64_t address)
{
    struct enclave *enclave = owner_of(address);
    size_t page = page_of(enclave, address);
    lock(&busy);
    bool added = !(enclave->states[page] & PAGE_VALID);
    set_state(enclave, page, PAGE_VALID | PROT_READ | PROT_WRITE);
    make_resident(enclave, page);
    if (added && protection(enclave, page) & PROT_WRITE)
        __atomic_fetch_or((volatile char *)address, 0, __ATOMIC_RELAXED); /* a real page fault */
    else
        populate(address);
    unlock(&busy);
    return added;
}

static enum fault resolve(struct enclave *enclave, size_t page, unsigned error)
{
    unsigned state = enclave->states[page];
    if (!(state & PAGE_VALID)) {
        set_state(enclave, page, PAGE_VALID | PAGE_PENDING);
        return FAULT_AUGMENTED;
    }
    unsigned needed = error & PF_WRITE ? PROT_WRITE : error & PF_FETCH ? PROT_EXEC : PROT_READ;
    if (!(state & needed))
        return state & PAGE_PENDING ? FAULT_UNACCEPTED : FAULT_REAL;
    if (state & PAGE_RESIDENT) {
        /* Another thread got here first. */
        protect(enclave, page, page + 1);
        return FAULT_RETRY;
    }
    make_resident(enclave, page);
    if (state & PAGE_TOUCHED) {
        populate_scratch();
        return FAULT_RELOADED;
    }
    populate(address_of(enclave, page));
    return FAULT_FIRST_TOUCH;
}

/* Does what the driver's page-fault handler would. Only the first two kinds are exceptions. */
enum fault memory_fault(uint64_t address, unsigned error)
{
    struct enclave *enclave = enclave_at(address);
    if (!enclave || address < enclave->lowest_mapped)
        return FAULT_REAL;
    lock(&busy);
    enum fault fault = resolve(enclave, page_of(enclave, address), error);
    unlock(&busy);
    return fault;
}

/* Edits enclave code whatever its permissions, without counting as an access. */
void memory_replace_byte(uint64_t address, uint8_t expected, uint8_t replacement)
{
    struct enclave *enclave = enclave_at(address);
    if (!enclave)
        return;
    size_t page = page_of(enclave, address);
    lock(&busy);
    bool locked = !(protection(enclave, page) & PROT_WRITE);
    if (enclave->states[page] & PAGE_VALID &&
        (!locked || sys(mprotect, address_of(enclave, page), PAGE, PAGE_PERMS) == 0)) {
        if (*(uint8_t *)address == expected)
            *(uint8_t *)address = replacement;
        if (locked)
            protect(enclave, page, page + 1);
    }
    unlock(&busy);
}

/* Compares part of one page, likewise. */
bool memory_equals(uint64_t address, const void *bytes, size_t size)
{
    struct enclave *enclave = enclave_at(address);
    if (!enclave || address % PAGE + size > PAGE)
        return false;
    size_t page = page_of(enclave, address);
    bool equal = false;
    lock(&busy);
    bool locked = protection(enclave, page) == PROT_NONE;
    if (enclave->states[page] & PAGE_VALID &&
        (!locked || sys(mprotect, address_of(enclave, page), PAGE, PROT_READ) == 0)) {
        equal = !memcmp((const void *)address, bytes, size);
        if (locked)
            protect(enclave, page, page + 1);
    }
    unlock(&busy);
    return equal;
}
