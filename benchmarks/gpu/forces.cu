/* The forces of examples/lennard_jones.py as one would write them by hand. The benchmark takes the fastest form. */

#define CUTOFF 2.5

static __device__ __forceinline__ int wrap(int cell, int cells, double box, double own, double &image) {
    image = own + (cell < 0 ? box : cell < cells ? 0 : -box);
    return cell < 0 ? cell + cells : cell < cells ? cell : cell - cells;
}

/* Fewer registers let more threads run at once, so it is tried with several limits. */
template <int UNROLL, int REGISTERS> __global__ void __maxnreg__(REGISTERS)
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
            const int row = (a * cells + b) * cells;
#pragma unroll 1
            for (int lap = -(home_c == 0); lap <= (home_c == cells - 1); ++lap) {
                const int c = home_c - lap * cells, stop = starts[row + min(c + 2, cells)];
                image.z = own.z - lap * box;
#pragma unroll UNROLL
                for (int j = starts[row + max(c - 1, 0)]; j < stop; ++j) {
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
