/* What the common headers and the GPU templates need of OpenCL C 1.2. There, `long long` has 128 bits. */

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL EXTENSION cl_khr_global_int32_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_global_int32_extended_atomics : enable
#pragma OPENCL EXTENSION cl_khr_local_int32_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_local_int32_extended_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable

typedef long i64;
typedef ulong u64;

#define TP_FUNCTION static inline __attribute__((always_inline))
#define TP_LONG_FUNCTION static __attribute__((noinline))
#define TP_ALIGNED(bytes) __attribute__((aligned(bytes)))
#define TP_GLOBAL __global
#define TP_LOCAL __local
#define TP_TABLE __constant __attribute__((aligned(16)))
#define TP_IN_TABLE __constant
#define TP_UNROLL _Pragma("unroll")
#define TP_ROLLED _Pragma("unroll 1")
#define TP_UNSET = {0}  /* A variable may be copied before it is set, on which Intel's compiler crashes. */
#define TP_NARROW i32
#define TP_FMA(F) fma
#define TP_COUNT_BITS(a) popcount((u64)(a))
#define TP_INFINITY as_double(0x7ff0000000000000ul)
#define TP_NAN as_double(0x7ff8000000000000ul)

#ifdef TP_ROUNDS_CORRECTLY
#define TP_DIVIDE_F32(a, b) ((a) / (b))
#define sqrtf(a) sqrt((f32)(a))
#else  /* Rounding twice changes no quotient or root of floats. */
#define TP_DIVIDE_F32(a, b) ((f32)((f64)(a) / (f64)(b)))
#define sqrtf(a) ((f32)sqrt((f64)(f32)(a)))
#endif

/* The standard promises nothing between blocks, and NVIDIA's mem_fence covers only one. Its other two cover the device. */
#define TP_FENCE() (mem_fence(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE), write_mem_fence(CLK_GLOBAL_MEM_FENCE), read_mem_fence(CLK_GLOBAL_MEM_FENCE))
#define TP_EXCHANGE atom_xchg
#define TP_ADD atom_add
#define TP_AND atom_and
#define TP_OR atom_or
#define TP_XOR atom_xor
#define TP_MIN atom_min
#define TP_MAX atom_max

/* A number of 8 or 16 bits is swapped within the word that holds it. */
#define TP_FOR_ANY_TYPE TP_FUNCTION __attribute__((overloadable))
#define TP_PEEKING(SPACE, U) TP_FOR_ANY_TYPE U TP_PEEK(SPACE U *place) { return *(volatile SPACE U *)place; }
#define TP_SWAPPING_WORDS(SPACE, U)                                                     \
    TP_PEEKING(SPACE, U)                                                                \
    TP_FOR_ANY_TYPE U TP_SWAP_IF(SPACE U *place, U expected, U value) { return atom_cmpxchg(place, expected, value); }
#define TP_SWAPPING_IN_WORDS(SPACE, U)                                                  \
    TP_PEEKING(SPACE, U)                                                                \
    TP_FOR_ANY_TYPE U TP_SWAP_IF(SPACE U *place, U expected, U value) {                 \
        const uint offset = (size_t)place % 4, change = (uint)(expected ^ value) << 8 * offset; \
        SPACE uint *const word = (SPACE uint *)((SPACE char *)place - offset);          \
        for (uint seen = TP_PEEK(word), now;; seen = now) {                             \
            const U old = (U)(seen >> 8 * offset);                                      \
            if (old != expected || (now = atom_cmpxchg(word, seen, seen ^ change)) == seen) return old; \
        }                                                                               \
    }
#define TP_SWAPPING_IN(SPACE) \
    TP_SWAPPING_WORDS(SPACE, uint) TP_SWAPPING_WORDS(SPACE, ulong) TP_SWAPPING_IN_WORDS(SPACE, uchar) TP_SWAPPING_IN_WORDS(SPACE, ushort)
TP_SWAPPING_IN(__global)
TP_SWAPPING_IN(__local)

#define TP_KERNEL __kernel void
#define TP_BOUNDS(threads) __attribute__((reqd_work_group_size(threads, 1, 1)))
#define TP_BOUNDS_TO_FIT(threads, blocks) TP_BOUNDS(threads)
#define TP_IN_BLOCK __local
#define TP_SCRATCH(bytes) __local TP_ALIGNED(16) char scratch[bytes + 16]
#define TP_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define TP_LEADING_ZEROS(a) ((int)clz((uint)(a)))
#define TP_LEADING_ZEROS_64(a) ((int)clz((ulong)(a)))
#define THREAD ((uint)get_local_id(0))
#define BLOCK ((uint)get_group_id(0))
#define BLOCKS ((uint)get_num_groups(0))
#define WARP THREADS  /* No threads are known to run in lockstep, so the whole block stands in for one wide warp. */
#define TP_PASSING THREADS

/* The place that an address names, within the buffer that came with it. backends/opencl/memory.py makes the addresses. */
#define TP_AT(T, buffer, address) (T *)((__global char *)(buffer) + ((i64)((address) % (1ul << 40)) - (1l << 39)))
