/* Reads the LibOS's tree of VMAs (libos/src/bookkeep/libos_vma.c). helper.h has the contracts. */
#include "helper.h"

/* No holder keeps the lock for this many turns, unless it is the thread that is now exiting. */
#define MOST_TURNS 50000000

/* A VMA has its node in the tree between these fields, in Gramine 1.4 to 1.9. */
struct node {
    struct node *left, *right, *parent;
    uint64_t balance;
    char comment[COMMENT_BYTES];
};

struct before_node {
    uint64_t addresses[3];
    uint32_t protection, flags;
    uint64_t file, offset;
};

static bool lock(void)
{
    for (uint64_t turn = 0; turn < MOST_TURNS; turn++) {
        if (__sync_bool_compare_and_swap(LINKED(uint32_t *, tree_lock), 0, 1))
            return true;
        __builtin_ia32_pause();
    }
    return false;
}

static void unlock(void) { __atomic_store_n(LINKED(uint32_t *, tree_lock), 0, __ATOMIC_RELEASE); }

/* Since Gramine 1.8 a third address follows a VMA's begin and end, and is never above the end. */
static const uint64_t *bounds_of(const struct node *node)
{
    const uint64_t *addresses = ((const struct before_node *)node - 1)->addresses;
    return addresses[1] < addresses[2] ? &addresses[1] : &addresses[0];
}

static void copy(const struct node *node, struct listed_mapping *mapping_ret)
{
    const struct before_node *fields = (const struct before_node *)node - 1;
    mapping_ret->begin = bounds_of(node)[0];
    mapping_ret->end = bounds_of(node)[1];
    mapping_ret->file = fields->file;
    mapping_ret->protection = fields->protection;
    mapping_ret->flags = fields->flags;
    /* What follows the end of a comment is left over from other uses of the LibOS's memory. */
    bool has_ended = false;
    for (size_t i = 0; i < COMMENT_BYTES; i++) {
        has_ended |= !node->comment[i];
        mapping_ret->comment[i] = has_ended ? 0 : node->comment[i];
    }
}

static struct node *find(uint64_t address)
{
    struct node *node = *LINKED(struct node **, tree);
    while (node && (address < bounds_of(node)[0] || address >= bounds_of(node)[1]))
        node = address < bounds_of(node)[0] ? node->left : node->right;
    return node;
}

bool tree_find(uint64_t address, struct listed_mapping *mapping_ret)
{
    if (!lock())
        return false;
    const struct node *node = find(address);
    if (node)
        copy(node, mapping_ret);
    unlock();
    return node;
}

void tree_set_comment(uint64_t address, const char comment[COMMENT_BYTES])
{
    if (!lock())
        return;
    struct node *node = find(address);
    if (node && bounds_of(node)[0] == address)
        __builtin_memcpy(node->comment, comment, COMMENT_BYTES);
    unlock();
}

static const struct node *leftmost(const struct node *node)
{
    while (node && node->left)
        node = node->left;
    return node;
}

static const struct node *next(const struct node *node)
{
    if (node->right)
        return leftmost(node->right);
    while (node->parent && node == node->parent->right)
        node = node->parent;
    return node->parent;
}

bool tree_list(struct board *destination)
{
    if (!lock())
        return false;
    uint64_t count = 0;
    const struct node *node = leftmost(*LINKED(struct node **, tree));
    for (; node && count < BOARD_MAPPINGS; node = next(node))
        copy(node, &destination->mappings[count++]);
    destination->count = count;
    destination->total_bytes = *LINKED(uint64_t *, total);
    destination->high_water_bytes = *LINKED(uint64_t *, high_water);
    unlock();
    return true;
}
