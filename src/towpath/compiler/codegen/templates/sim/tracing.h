/* What the simulator notes about a kernel. backends/sim/kernels.py is the host's side of these layouts. */

/* The lowest and highest offsets that it reads and writes in each array. */
struct { i64 lowest, highest; } tp_touched[2 * $arrays + 1];

TP_FUNCTION i64 TP_TOUCH(int entry, i64 offset) {
    if (offset < tp_touched[entry].lowest) tp_touched[entry].lowest = offset;
    if (offset > tp_touched[entry].highest) tp_touched[entry].highest = offset;
    return offset;
}

/* Time moves on with each iteration, and with each of a team's shared ones. A record has, for each way of using an
   element, the time and the site of one such use: the latest, unless an earlier one was in no order with it. */
enum { READS, WRITES, CHANGES_ATOMICALLY, SITE_BITS = 20 };
#define NEVER (~0ull)
typedef struct { u64 uses[3]; } tp_record;
u64 tp_records[$arrays + 1];
static tp_record tp_scratch_records[$scratch_elements + 1];
static u64 tp_now, tp_iteration_start, tp_loop_start;

/* The site of a use that races with this one, or -1. Each team has its own scratch, though the records are the same. */
TP_FUNCTION i64 tp_use(tp_record *record, int way, int is_scratch, u64 site) {
#pragma GCC unroll 3
    for (int other = 0; other < 3; ++other) {
        const u64 earlier = record->uses[other], time = earlier >> SITE_BITS;
        const int unordered = time < tp_iteration_start ? time && !is_scratch : tp_loop_start <= time && time < tp_now;
        if (unordered && (other != way || way == WRITES)) return earlier & ((1 << SITE_BITS) - 1);
        if (!unordered && other == way) record->uses[way] = tp_now << SITE_BITS | site;
    }
    return -1;
}

#define TP_USE(record, way, is_scratch, site, position) {               \
        const i64 other = tp_use(record, way, is_scratch, site);        \
        if (other >= 0) TP_FAIL(site, position, first_site + other);    \
    }

u64 tp_seed;
static u64 tp_state;

/* Of 31 bits. */
TP_FUNCTION i64 tp_random(void) {
    tp_state = tp_state * 6364136223846793005ull + 1442695040888963407ull;
    return tp_state >> 33;
}

/* Goes through `count` positions from any of them, upwards or downwards. */
TP_FUNCTION i64 tp_in_turn(i64 done, i64 count, i64 order) { return ((order & 1 ? done : count - done) + order / 2) % count; }
