/* The forces of examples/lennard_jones.py as one would write them by hand. The benchmark takes the fastest form. */

#define CUTOFF 2.5

static __device__ __forceinline__ int wrap(int cell, int cells, double box, double own, double &image) {
    image = own + (cell < 0 ? box : cell < cells ? 0 : -box);
    return cell < 0 ? cell + cells : cell < cells ? cell : cell - cells;
}

/* The loops over cells and over pairs are unrolled so many times. Launch bounds would only make the compiler
   save registers by working out the image again for each pair. */
template <int CELLS, int PAIRS> __global__ void
forces(double3 *__restrict__ force, const double3 *__restrict__ x, const int *__restrict__ starts, double box,
       int cells, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const double3 own = x[i];
    const double scale = cells / box;
    const int home_a = min((int)(own.x * scale), cells - 1), home_b = min((int)(own.y * scale), cells - 1),
              home_c = min((int)(own.z * scale), cells - 1);
    double3 total = {0, 0, 0}, image;
#pragma unroll 1
    for (int near_a = home_a - 1; near_a <= home_a + 1; ++near_a) {
        const int a = wrap(near_a, cells, box, own.x, image.x);
#pragma unroll 1
        for (int near_b = home_b - 1; near_b <= home_b + 1; ++near_b) {
            const int b = wrap(near_b, cells, box, own.y, image.y);
#pragma unroll CELLS
            for (int along = -1; along <= 1; ++along) {
                const int cell = (a * cells + b) * cells + wrap(home_c + along, cells, box, own.z, image.z);
                const int stop = starts[cell + 1];
#pragma unroll PAIRS
                for (int j = starts[cell]; j < stop; ++j) {
                    const double3 other = x[j];
                    const double dx = image.x - other.x, dy = image.y - other.y, dz = image.z - other.z;
                    const double squared = dx * dx + dy * dy + dz * dz;
                    if (squared < CUTOFF * CUTOFF && j != i) {
                        const double inverse = 1 / squared, sixth = inverse * inverse * inverse;
                        const double strength = inverse * sixth * (48 * sixth - 24);
                        total.x += dx * strength;
                        total.y += dy * strength;
                        total.z += dz * strength;
                    }
                }
            }
        }
    }
    force[i] = total;
}
