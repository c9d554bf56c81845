// Counts keys. If SHARED_BINS is not 0 it is the number of bins, and each block counts in shared memory first.
template <int SHARED_BINS> __global__ void histogram(int *__restrict__ counts, const int *__restrict__ keys, int n) {
    __shared__ int own[SHARED_BINS ? SHARED_BINS : 1];
    if constexpr (SHARED_BINS > 0) {
        for (int bin = threadIdx.x; bin < SHARED_BINS; bin += blockDim.x) own[bin] = 0;
        __syncthreads();
    }
#pragma unroll 4
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd((SHARED_BINS ? own : counts) + keys[i], 1);
    if constexpr (SHARED_BINS > 0) {
        __syncthreads();
        for (int bin = threadIdx.x; bin < SHARED_BINS; bin += blockDim.x) atomicAdd(counts + bin, own[bin]);
    }
}
