/* What the common headers need of C, for the CPU and the simulator. */

typedef long long i64;
typedef unsigned long long u64;

#define TP_FUNCTION static inline __attribute__((always_inline))
#define TP_LONG_FUNCTION static __attribute__((noinline, const))
#define TP_ALIGNED(bytes)
#define TP_GLOBAL
#define TP_LOCAL
#define TP_TABLE static const
#define TP_IN_TABLE const
#define TP_UNROLL
#define TP_ROLLED
#define TP_UNSET
#define TP_NARROW i64
#define TP_FMA(F) __builtin_fma##F
#define TP_DIVIDE_F32(a, b) ((a) / (b))
#define TP_COUNT_BITS __builtin_popcountll
#define TP_INFINITY __builtin_inf()
#define TP_NAN __builtin_nan("")

#define TP_FENCE __sync_synchronize
#define TP_PEEK(place) *(volatile __typeof__(*(place)) *)(place)
#define TP_SWAP_IF __sync_val_compare_and_swap
#define TP_EXCHANGE(place, value) __atomic_exchange_n(place, value, __ATOMIC_RELAXED)
#define TP_ADD(place, value) __atomic_fetch_add(place, value, __ATOMIC_RELAXED)
#define TP_AND(place, value) __atomic_fetch_and(place, value, __ATOMIC_RELAXED)
#define TP_OR(place, value) __atomic_fetch_or(place, value, __ATOMIC_RELAXED)
#define TP_XOR(place, value) __atomic_fetch_xor(place, value, __ATOMIC_RELAXED)

double ldexp(double, int), fma(double, double, double);
float ldexpf(float, int), fmaf(float, float, float);
double j0(double), j1(double), y0(double), y1(double), jn(int, double), yn(int, double);
