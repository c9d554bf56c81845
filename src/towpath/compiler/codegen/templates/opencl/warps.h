/* How OpenCL's threads pass values to each other: through local memory, between barriers that all of a block reach. */

#define TP_OVER_LANES TP_ROLLED  /* Each barrier in the code makes a CPU's compiler slower. */
#define TP_LOCAL_BARRIER() barrier(CLK_LOCAL_MEM_FENCE)

#if FOLDS
TP_FUNCTION folded from_lane(__local tp_room *room, folded own, u32 lane) {
    words moved = {own};
    __local u32 *const passing = (__local u32 *)room->numbers;
    for (int done = 0; done < PARTS; done += 4) {
        for (int part = 0; part < 4 && done + part < PARTS; ++part) passing[part * THREADS + THREAD] = moved.parts[done + part];
        TP_LOCAL_BARRIER();
        for (int part = 0; part < 4 && done + part < PARTS; ++part) moved.parts[done + part] = passing[part * THREADS + lane];
        TP_LOCAL_BARRIER();
    }
    return moved.whole;
}
#define from_above(room, own, lanes) from_lane(room, own, THREAD + (lanes) < THREADS ? THREAD + (lanes) : THREAD)
#define from_below(room, own, lanes) from_lane(room, own, THREAD >= (lanes) ? THREAD - (lanes) : THREAD)

/* Only atomics are sure to reach another block. */
TP_FUNCTION folded from_memory(__global words *place) {
    words moved;
    for (int part = 0; part < PARTS; ++part) moved.parts[part] = atomic_or(&place->parts[part], 0);
    return moved.whole;
}

TP_FUNCTION void to_memory(__global words *place, folded total) {
    const words moved = {total};
    for (int part = 0; part < PARTS; ++part) atomic_xchg(&place->parts[part], moved.parts[part]);
}

#define TP_FETCH_MAILBOX
#define TP_FENCE_BLOCKS TP_FENCE
TP_FUNCTION bool count_block(__global u32 *finished) {
    return atomic_inc(finished) == BLOCKS - 1 && atomic_xchg(finished, 0);
}
#endif

#if TEAM
#define TEAM_HALF (TEAM > 1 ? 1 << (31 - TP_LEADING_ZEROS(TEAM - 1)) : 0)

/* Teams share a block only if each is one thread. */
#if TEAM == 1
#define team_barrier()
#define start_teams(room)
#define in_any_member(room, holds) (holds)
#define TP_FROM_MEMBER(name, T) TP_FUNCTION T name(__local tp_room *room, T own, int lane) { return own; }
#else
#define team_barrier TP_BARRIER

TP_FUNCTION void start_teams(__local tp_room *room) {
    if (THREAD == 0) room->has_held = 0;
    TP_LOCAL_BARRIER();
}

TP_FUNCTION bool in_any_member(__local tp_room *room, bool holds) {
    if (holds) room->has_held = 1;
    TP_BARRIER();
    const bool has_held = room->has_held;
    TP_LOCAL_BARRIER();
    return has_held;
}

#define TP_FROM_MEMBER(name, T)                                                         \
    TP_FUNCTION T name(__local tp_room *room, T own, int lane) {                        \
        __local T *const passing = (__local T *)room->numbers;                          \
        passing[THREAD] = own;                                                          \
        TP_LOCAL_BARRIER();                                                             \
        own = passing[(u32)lane < TEAM ? lane : 0];                                     \
        TP_LOCAL_BARRIER();                                                             \
        return own;                                                                     \
    }
#endif
#endif
