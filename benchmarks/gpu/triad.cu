/* The triad as one would write it by hand. The benchmark takes the faster form, at its best block size. */

extern "C" __global__ void triad(double *__restrict__ a, const double *__restrict__ b, const double *__restrict__ c,
                                 double scale, long long n) {
    long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) a[i] = b[i] + scale * c[i];
}

extern "C" __global__ void triad_in_pairs(double2 *__restrict__ a, const double2 *__restrict__ b,
                                          const double2 *__restrict__ c, double scale, long long pairs) {
    long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < pairs) a[i] = make_double2(b[i].x + scale * c[i].x, b[i].y + scale * c[i].y);
}
