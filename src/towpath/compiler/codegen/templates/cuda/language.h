/* What the common headers and the GPU templates need of CUDA C. */

typedef long long i64;
typedef unsigned long long u64;

#define TP_FUNCTION static __device__ __forceinline__
#define TP_LONG_FUNCTION static __device__ __noinline__
#define TP_ALIGNED(bytes) __align__(bytes)  /* lets the GPU move a structure in whole words */
#define TP_GLOBAL
#define TP_LOCAL
#define TP_TABLE static __device__ __align__(16) const
#define TP_IN_TABLE const
#define TP_UNROLL _Pragma("unroll")
#define TP_ROLLED _Pragma("unroll 1")
#define TP_UNSET
#define TP_NARROW i32  /* for a counter that fits: a GPU takes two instructions for each step in 64 bits */
#define TP_FMA(F) fma##F
#define TP_DIVIDE_F32(a, b) ((a) / (b))
#define TP_COUNT_BITS __popcll
#define TP_INFINITY __longlong_as_double(0x7ff0000000000000ll)
#define TP_NAN __longlong_as_double(0x7ff8000000000000ll)

#define TP_FENCE __threadfence_system
template <class U> TP_FUNCTION U tp_peek(U *place) { return __isShared(place) ? atomicOr(place, (U)0) : *(volatile U *)place; }
#define TP_PEEK tp_peek  /* atomic in shared memory, for racecheck */
#define TP_SWAP_IF atomicCAS
#define TP_EXCHANGE atomicExch
#define TP_ADD atomicAdd
#define TP_AND atomicAnd
#define TP_OR atomicOr
#define TP_XOR atomicXor
#define TP_MIN atomicMin
#define TP_MAX atomicMax
#define TP_ADD_FLOAT atomicAdd

#define TP_KERNEL extern "C" __global__ void
#define TP_BOUNDS(threads) __launch_bounds__(threads)
#define TP_IN_BLOCK __shared__
#define TP_SCRATCH(bytes) extern __shared__ __align__(16) char scratch[]
#define TP_BARRIER __syncthreads
#define TP_LEADING_ZEROS __clz
#define TP_LEADING_ZEROS_64 __clzll
#define THREAD threadIdx.x
#define BLOCK blockIdx.x
#define BLOCKS gridDim.x
#define WARP 32
#define TP_PASSING WARPS  /* how many numbers a block passes through its memory at once */
