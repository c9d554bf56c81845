/* Updates of an element that iterations share, for every dtype. compiler/ir/atomic_updates.py chooses among these.
   T is the element's type, W the operand's, and U the unsigned type of T's size.
   Those of integers return the old value. */

enum { TP_LOCKS = 1024 };  /* for complex numbers, which are too wide to swap */
#define TP_LOCK_OF(place) (tp_locks + (u64)(place) / 16 % TP_LOCKS)

#ifdef __CUDACC__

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
        seen = TP_PEEK(word, Word);
        union { U bits; T value; } both = {(U)(seen >> shift)};
        return both.value;
    }
    /* Fails if the word has changed since it was read. */
    __device__ bool write(T value) {
        union { T value; U bits; } both = {value};
        const Word wanted = (seen & ~((Word)(U)~0ull << shift)) | (Word)both.bits << shift;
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
    for (u32 pause = 32; !__any_sync(peers, leads && atomicCAS(TP_LOCK_OF(place), 0u, 1u) == 0);) tp_back_off(pause);
    volatile T *const shared = place;
    T value = {}, met;
    __threadfence();
    if (leads) value.real = shared->real, value.imag = shared->imag;
    value = tp_changed_by_all(value, operand, peers, change, met);
    if (leads) {
        shared->real = value.real, shared->imag = value.imag;
        __threadfence();
        atomicExch(TP_LOCK_OF(place), 0u);
    }
}

template <int bytes> struct tp_word_for { typedef u32 type; };
template <> struct tp_word_for<8> { typedef u64 type; };
#define TP_CHANGE(T, W, change) [](T old, W operand) -> T { return change; }

#define TP_UPDATE_BY_RETRYING(name, T, W, U, change)                                    \
    TP_FUNCTION T tp_atomic_##name(T *place, W operand) {                               \
        tp_in_word<T, U, tp_word_for<sizeof(T)>::type> element(place);                  \
        const auto changed = TP_CHANGE(T, W, change);                                   \
        const T met = element.read();                                                   \
        return element.write(changed(met, operand)) ? met : tp_retry<decltype(element)>(place, operand, changed); \
    }

#define TP_UPDATE_BY_LOCKING(name, T, W, change)                                        \
    TP_FUNCTION T tp_atomic_##name(T *place, W operand) { return tp_under_lock(place, operand, TP_CHANGE(T, W, change)), T(); }

/* A wider operand is rounded first only if another thread came between, when the order is arbitrary anyway.
   The hardware's sum of floats flushes denormals, which can matter only to a tiny operand. */
#define TP_ADD_FLOATS(name, T, W, U)                                                    \
    TP_UPDATE_BY_RETRYING(exactly_##name, T, W, U, (T)(old + operand))                  \
    TP_FUNCTION T tp_atomic_##name(T *place, W operand) {                               \
        if (sizeof(T) == 4 && operand < (W)0x1p-100 && operand > (W)-0x1p-100) return tp_atomic_exactly_##name(place, operand); \
        tp_in_word<T, U, U> element(place);                                             \
        if (sizeof(W) == sizeof(T) || !element.write((T)(element.read() + operand))) atomicAdd(place, (T)operand); \
        return T();                                                                     \
    }

#else

static u32 tp_locks[TP_LOCKS];

#define TP_UPDATE_BY_RETRYING(name, T, W, U, change)                                    \
    TP_FUNCTION T tp_atomic_##name(T *place, W operand) {                               \
        union { U bits; T value; } seen = {__atomic_load_n((U *)place, __ATOMIC_RELAXED)}, wanted; \
        for (;;) {                                                                      \
            const T old = seen.value;                                                   \
            wanted.value = change;                                                      \
            if (wanted.bits == seen.bits) return old;                                   \
            if (__atomic_compare_exchange_n((U *)place, &seen.bits, wanted.bits, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) return old; \
        }                                                                               \
    }

#define TP_UPDATE_BY_LOCKING(name, T, W, change)                                        \
    TP_FUNCTION T tp_atomic_##name(T *place, W operand) {                               \
        u32 *const lock = TP_LOCK_OF(place);                                            \
        while (__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE))                          \
            while (__atomic_load_n(lock, __ATOMIC_RELAXED)) {}                          \
        volatile T *const shared = place;                                               \
        const T old = *shared;                                                          \
        *shared = change;                                                               \
        __atomic_store_n(lock, 0, __ATOMIC_RELEASE);                                    \
        return old;                                                                     \
    }

#define TP_ADD_FLOATS(name, T, W, U) TP_UPDATE_BY_RETRYING(name, T, W, U, (T)(old + operand))

#endif

/* Of 32 or 64 bits. */
#define TP_ADD_INTEGERS(name, T, W, U)                                                  \
    TP_FUNCTION T tp_atomic_##name(T *place, W operand) { return (T)TP_NATIVE(atomicAdd, __atomic_fetch_add, (U *)place, (U)operand); }

#define TP_ADD_PARTS(name, T, W)                                                        \
    TP_FUNCTION T tp_atomic_##name(T *place, W operand) {                               \
        return tp_complex_##T(tp_atomic_part_##name(&place->real, operand.real), tp_atomic_part_##name(&place->imag, operand.imag)); \
    }

/* Many sums into a small array are first made in a copy of it, which has 2^BITS numbers of type S.
   `span` is how many of those the array's elements reach over. */
#ifdef __CUDACC__

/* The copy is a block's, in shared memory. Room to spare holds each element several times, for different threads. */
#define TP_IN_BLOCK __shared__
#define TP_COPY_OF(array) copy_##array
#define TP_LOCAL_SUM(array, T, S, BITS, is_nonzero, sum)                                \
    typedef S tp_copy_##array[1 << BITS];                                               \
    TP_FUNCTION int tp_spread_##array(i64 span) { return min(8, BITS - (32 - __clz((int)span - 1))); } \
    TP_FUNCTION T tp_add_locally_##array(S *copy, i64 offset, i64 span, S operand) {    \
        const int spread = tp_spread_##array(span);                                     \
        tp_atomic_local_##array(copy + ((int)offset << spread | (threadIdx.x & ((1 << spread) - 1))), operand); \
        return T();                                                                     \
    }                                                                                   \
    TP_FUNCTION void tp_clear_##array(S *copy, i64 span) {                              \
        for (int at = threadIdx.x; at < (int)span << tp_spread_##array(span); at += blockDim.x) copy[at] = S(); \
        __syncthreads();                                                                \
    }                                                                                   \
    TP_FUNCTION void tp_add_copy_##array(const S *copy, i64 span, T *whole) {           \
        const int spread = tp_spread_##array(span);                                     \
        __syncthreads();                                                                \
        for (int at = threadIdx.x; at < span; at += blockDim.x) {                       \
            S old = S();                                                                \
            for (int next = 0; next < 1 << spread; ++next) {                            \
                const S operand = copy[at << spread | next];                            \
                old = sum;                                                              \
            }                                                                           \
            if (is_nonzero) tp_atomic_whole_##array(whole + at, old);                   \
        }                                                                               \
    }

#else

/* The copy is a chunk's, on its thread's stack. */
#define TP_IN_BLOCK
#define TP_COPY_OF(array) terms->copy_##array
#define TP_LOCAL_SUM(array, T, S, BITS, is_nonzero, sum)                                \
    typedef S tp_copy_##array[1 << BITS];                                               \
    TP_FUNCTION T tp_add_locally_##array(S *copy, i64 offset, i64 span, S operand) {    \
        const S old = copy[offset];                                                     \
        copy[offset] = sum;                                                             \
        return (T){0};                                                                  \
    }                                                                                   \
    TP_FUNCTION void tp_clear_##array(S *copy, i64 span) { __builtin_memset(copy, 0, span * sizeof(S)); } \
    TP_FUNCTION void tp_add_copy_##array(const S *copy, i64 span, T *whole) {           \
        for (i64 at = 0; at < span; ++at) {                                             \
            const S old = copy[at];                                                     \
            if (is_nonzero) tp_atomic_whole_##array(whole + at, old);                   \
        }                                                                               \
    }

#endif
