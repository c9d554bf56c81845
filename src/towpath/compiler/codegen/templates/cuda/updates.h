/* CUDA's part of common/updates.h. */

static __device__ u32 tp_locks[TP_LOCKS];

template <class T> TP_FUNCTION T tp_from_peer(T value, u32 peers, int lane) {
    union { T whole; u32 parts[(sizeof(T) + 3) / 4]; } moved = {value};
#pragma unroll
    for (int at = 0; at < (int)sizeof(moved) / 4; ++at) moved.parts[at] = __shfl_sync(peers, moved.parts[at], lane);
    return moved.whole;
}

/* Applies the operands of all the lanes in `peers`. `met` gets the value to which this lane's was applied. */
template <class T, class W, class Change> TP_FUNCTION T tp_changed_by_all(T value, W operand, u32 peers, Change change, T &met) {
    for (u32 rest = peers; rest; rest &= rest - 1) {
        const int lane = __ffs(rest) - 1;
        if (lane == threadIdx.x % 32) met = value;
        value = change(value, tp_from_peer(operand, peers, lane));
    }
    return value;
}

/* Threads that all tried again at once would keep each other from succeeding. */
TP_FUNCTION void tp_back_off(u32 &pause) {
    __nanosleep(pause + ((u32)clock64() & (pause - 1)));
    pause = min(2 * pause, 1u << 18);
}

/* An element within the word of 32 or 64 bits that holds it. */
template <class T, class U, class Word> struct tp_in_word {
    Word *word, seen;
    int shift;
    __device__ explicit tp_in_word(T *place) {
        const int offset = sizeof(T) < sizeof(Word) ? (u64)place % sizeof(Word) : 0;
        word = (Word *)((char *)place - offset), seen = 0, shift = 8 * offset;
    }
    __device__ T read() {
        seen = TP_PEEK(word);
        union { U bits; T value; } both = {(U)(seen >> shift)};
        return both.value;
    }
    /* Fails if the word has changed since it was read. */
    __device__ bool write(T value) {
        union { T value; U bits; } both = {value};
        const Word wanted = (seen & ~((Word)(U)~0ul << shift)) | (Word)both.bits << shift;
        return wanted == seen || atomicCAS(word, seen, wanted) == seen;
    }
};

/* The lanes of a warp that want one element go together, and the first of them writes for all. */
template <class Element, class T, class W, class Change>
static __device__ __noinline__ T tp_retry(T *place, W operand, Change change) {
    const u32 peers = __match_any_sync(__activemask(), (u64)place);
    const bool leads = threadIdx.x % 32 == __ffs(peers) - 1;
    Element element(place);
    for (u32 pause = 32;; tp_back_off(pause)) {
        T met = tp_from_peer(leads ? element.read() : T(), peers, __ffs(peers) - 1);
        const T value = tp_changed_by_all(met, operand, peers, change, met);
        if (__any_sync(peers, leads && element.write(value))) return met;
    }
}

template <class T, class W, class Change> static __device__ __noinline__ void tp_under_lock(T *place, W operand, Change change) {
    const u32 peers = __match_any_sync(__activemask(), (u64)place);
    const bool leads = threadIdx.x % 32 == __ffs(peers) - 1;
    for (u32 pause = 32; !__any_sync(peers, leads && atomicCAS(tp_locks + TP_LOCK_OF(place), 0u, 1u) == 0);) tp_back_off(pause);
    volatile T *const shared = place;
    T value = {}, met;
    __threadfence();
    if (leads) value.real = shared->real, value.imag = shared->imag;
    value = tp_changed_by_all(value, operand, peers, change, met);
    if (leads) {
        shared->real = value.real, shared->imag = value.imag;
        __threadfence();
        atomicExch(tp_locks + TP_LOCK_OF(place), 0u);
    }
}

template <int bytes> struct tp_word_for { typedef u32 type; };
template <> struct tp_word_for<8> { typedef u64 type; };
#define TP_CHANGE(T, W, change) [](T old, W operand) -> T { return change; }

#define TP_UPDATE_BY_RETRYING(name, SPACE, T, W, U, change)                             \
    TP_FUNCTION T tp_atomic_##name(T *place, W operand) {                               \
        tp_in_word<T, U, tp_word_for<sizeof(T)>::type> element(place);                  \
        const auto changed = TP_CHANGE(T, W, change);                                   \
        const T met = element.read();                                                   \
        return element.write(changed(met, operand)) ? met : tp_retry<decltype(element)>(place, operand, changed); \
    }

#define TP_UPDATE_BY_LOCKING(name, SPACE, T, W, change)                                 \
    TP_FUNCTION T tp_locked_##name(T *place, W operand) { return tp_under_lock(place, operand, TP_CHANGE(T, W, change)), T(); }

/* A wider operand is rounded first only if another thread came between, when the order is arbitrary anyway.
   The hardware's sum of floats flushes denormals, which can matter only to a tiny operand. */
#define TP_ADD_FLOATS(name, SPACE, T, W, U)                                             \
    TP_UPDATE_BY_RETRYING(exactly_##name, SPACE, T, W, U, (T)(old + operand))           \
    TP_FUNCTION T tp_atomic_##name(T *place, W operand) {                               \
        if (sizeof(T) == 4 && operand < (W)0x1p-100 && operand > (W)-0x1p-100) return tp_atomic_exactly_##name(place, operand); \
        tp_in_word<T, U, U> element(place);                                             \
        if (sizeof(W) == sizeof(T) || !element.write((T)(element.read() + operand))) atomicAdd(place, (T)operand); \
        return T();                                                                     \
    }
