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
static uint16_t *states;
static size_t first_page, page_count, valid_count, pinned_count, pageable_count;

/* Resident pageable pages, oldest first. An entry goes stale when its page is pinned or removed. */
static uint32_t *queue;
static size_t queue_head, queue_tail;

static void *scratch_page;

static size_t page_of(uint64_t address) { return (address - enclave.secs.base) / PAGE; }

static uint64_t address_of(size_t page) { return enclave.secs.base + page * PAGE; }

static bool is_pageable(unsigned state)
{
    return (state & (PAGE_RESIDENT | PAGE_PINNED)) == PAGE_RESIDENT;
}

static void set_state(size_t page, unsigned state)
{
    unsigned old = states[page];
    valid_count += !!(state & PAGE_VALID) - !!(old & PAGE_VALID);
    pinned_count += !!(state & PAGE_PINNED) - !!(old & PAGE_PINNED);
    pageable_count += is_pageable(state) - is_pageable(old);
    states[page] = (state & ~PAGE_QUEUED) | (old & PAGE_QUEUED);
    if (paging && is_pageable(state) && !(old & PAGE_QUEUED)) {
        states[page] |= PAGE_QUEUED;
        queue[queue_tail++ % page_count] = page;
    }
}

static int protection(size_t page)
{
    unsigned state = states[page];
    if ((state & (PAGE_VALID | PAGE_PENDING | PAGE_RESIDENT)) != (PAGE_VALID | PAGE_RESIDENT) ||
        !(state & PAGE_PERMS))
        return PROT_NONE;
    return (state & PAGE_PERMS) | PROT_READ;
}

static bool try_protect(size_t page, size_t end)
{
    while (page < end) {
        size_t run = page;
        while (page < end && protection(page) == protection(run))
            page++;
        if (sys(mprotect, address_of(run), (page - run) * PAGE, protection(run)) < 0)
            return false;
    }
    return true;
}

/* Returns the page that it evicted, or page_count if the entry was stale. */
static size_t evict_oldest(void)
{
    size_t page = queue[queue_head++ % page_count];
    states[page] &= ~PAGE_QUEUED;
    if (!is_pageable(states[page]))
        return page_count;
    set_state(page, states[page] & ~PAGE_RESIDENT);
    ledger_total(EVICTIONS);
    return page;
}

/* Makes the host's protection of these pages match their state. */
static void protect(size_t page, size_t end)
{
    if (try_protect(page, end))
        return;
    /* Scattered resident pages have used up vm.max_map_count. Start over with none. */
    while (queue_head != queue_tail)
        evict_oldest();
    if (!try_protect(first_page, page_count))
        fatal("mprotect failed; is vm.max_map_count too low?");
}

static void make_resident(size_t page)
{
    size_t epc_pages = (knobs.epc_mib << 20) / PAGE;
    while (epc_pages && pageable_count >= MIN_PAGEABLE &&
           pageable_count + pinned_count >= epc_pages) {
        size_t victim = evict_oldest();
        if (victim < page_count)
            protect(victim, victim + 1);
    }
    set_state(page, states[page] | PAGE_RESIDENT | PAGE_TOUCHED);
    protect(page, page + 1);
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

void memory_init(uint64_t lowest_mapped)
{
    paging = knobs.epc_mib || knobs.first_touch;
    first_page = page_of(lowest_mapped);
    page_count = enclave.secs.size / PAGE;
    states = allocate(page_count * sizeof *states);
    if (paging) {
        queue = allocate(page_count * sizeof *queue);
        scratch_page = allocate(PAGE);
    }
}

static void update(uint64_t address, size_t size, unsigned keep, unsigned add)
{
    size_t first = page_of(address), end = page_of(address + size);
    bool changed = false;
    lock(&busy);
    for (size_t page = first; page < end; page++) {
        int before = protection(page);
        set_state(page, (states[page] & keep) | add);
        changed |= protection(page) != before;
    }
    if (changed)
        protect(first, end);
    unlock(&busy);
}

void memory_add(uint64_t address, size_t size, unsigned perms, bool pinned)
{
    unsigned residence = pinned ? PAGE_PINNED | PAGE_RESIDENT : paging ? 0 : PAGE_RESIDENT;
    update(address, size, 0, PAGE_VALID | perms | residence);
}

void memory_add_tcs(uint64_t address, size_t size)
{
    struct description *description = debug_access_own();
    update(address, size, 0,
           PAGE_VALID | PROT_READ | PROT_WRITE | PAGE_PINNED | PAGE_RESIDENT | PAGE_TCS);
    description->first_tcs = MIN(description->first_tcs ?: address, address);
    description->last_tcs = MAX(description->last_tcs, address + size - PAGE);
}

/* Completes the description for readers, once the enclave is built. */
void memory_describe(void)
{
    struct description *description = debug_access_own();
    for (size_t page = first_page; page < page_count && !description->sparse; page++)
        description->sparse = !(states[page] & PAGE_VALID);
    description->debug = enclave.secs.attributes.flags & ATTR_DEBUG;
    description->states = (uint64_t)states;
    description->base = enclave.secs.base;
    description->start = address_of(first_page);
    __atomic_store_n(&description->end, address_of(page_count), __ATOMIC_RELEASE);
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

/* As the process ends, the driver removes each page that the enclave still has. */
void memory_tear_down(void)
{
    size_t pages = __atomic_exchange_n(&valid_count, 0, __ATOMIC_RELAXED);
    ledger_count(TEARDOWN, pages);
    ledger_wait(TEARDOWN, pages * knobs.page_remove_ns);
}

/* EACCEPT of a new page. Returns whether it had to be added first, which takes a page fault. */
bool memory_accept(uint64_t address)
{
    size_t page = page_of(address);
    lock(&busy);
    bool added = !(states[page] & PAGE_VALID);
    set_state(page, PAGE_VALID | PROT_READ | PROT_WRITE);
    make_resident(page);
    if (added && protection(page) & PROT_WRITE)
        __atomic_fetch_or((volatile char *)address, 0, __ATOMIC_RELAXED); /* a real page fault */
    else
        populate(address);
    unlock(&busy);
    return added;
}

static enum fault resolve(size_t page, unsigned error)
{
    unsigned state = states[page];
    if (!(state & PAGE_VALID)) {
        set_state(page, PAGE_VALID | PAGE_PENDING);
        return FAULT_AUGMENTED;
    }
    unsigned needed = error & PF_WRITE ? PROT_WRITE : error & PF_FETCH ? PROT_EXEC : PROT_READ;
    if (!(state & needed))
        return FAULT_REAL;
    if (state & PAGE_RESIDENT) {
        /* Another thread got here first. */
        protect(page, page + 1);
        return FAULT_RETRY;
    }
    make_resident(page);
    if (state & PAGE_TOUCHED) {
        populate_scratch();
        return FAULT_RELOADED;
    }
    populate(address_of(page));
    return FAULT_FIRST_TOUCH;
}

/* Does what the driver's page-fault handler would. Only FAULT_REAL becomes a signal. */
enum fault memory_fault(uint64_t address, unsigned error)
{
    if (!in_enclave(address) || page_of(address) < first_page)
        return FAULT_REAL;
    lock(&busy);
    enum fault fault = resolve(page_of(address), error);
    unlock(&busy);
    return fault;
}

/* Edits enclave code whatever its permissions, without counting as an access. */
void memory_replace_byte(uint64_t address, uint8_t expected, uint8_t replacement)
{
    if (!in_enclave(address))
        return;
    size_t page = page_of(address);
    lock(&busy);
    bool locked = !(protection(page) & PROT_WRITE);
    if (states[page] & PAGE_VALID &&
        (!locked || sys(mprotect, address_of(page), PAGE, PAGE_PERMS) == 0)) {
        if (*(uint8_t *)address == expected)
            *(uint8_t *)address = replacement;
        if (locked)
            protect(page, page + 1);
    }
    unlock(&busy);
}

/* Compares part of one page, likewise. */
bool memory_equals(uint64_t address, const void *bytes, size_t size)
{
    if (!in_enclave(address) || address % PAGE + size > PAGE)
        return false;
    size_t page = page_of(address);
    bool equal = false;
    lock(&busy);
    bool locked = protection(page) == PROT_NONE;
    if (states[page] & PAGE_VALID &&
        (!locked || sys(mprotect, address_of(page), PAGE, PROT_READ) == 0)) {
        equal = !memcmp((const void *)address, bytes, size);
        if (locked)
            protect(page, page + 1);
    }
    unlock(&busy);
    return equal;
}
