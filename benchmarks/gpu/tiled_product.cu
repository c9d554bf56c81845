/* The product of examples/tiled_product.py as one would write it by hand. The benchmark takes the fastest shape.
   Shared memory is moved 16 bytes at a time, without bank conflicts. BLOCKS must fit a multiprocessor at once. */

template <int SIDE, int ROWS, int COLUMNS, int BLOCKS>
__global__ void __launch_bounds__(SIDE * SIDE, BLOCKS)
product(double *__restrict__ out, const double *__restrict__ a, const double *__restrict__ b, int height, int width,
        int depth) {
    __shared__ double2 a_slab[ROWS / 2][SIDE][SIDE + 1], b_slab[COLUMNS / 2][SIDE][SIDE];
    const int i = threadIdx.x / SIDE, j = threadIdx.x % SIDE;
    const int row = blockIdx.y * SIDE * ROWS + i, column = blockIdx.x * SIDE * COLUMNS + j;
    double sums[ROWS][COLUMNS] = {}, next_a[ROWS], next_b[COLUMNS];

    auto fetch = [&](int start) {
#pragma unroll
        for (int m = 0; m < ROWS; ++m)
            next_a[m] = row + m * SIDE < height && start + j < depth ? a[(row + m * SIDE) * depth + start + j] : 0;
#pragma unroll
        for (int n = 0; n < COLUMNS; ++n)
            next_b[n] = start + i < depth && column + n * SIDE < width ? b[(start + i) * width + column + n * SIDE] : 0;
    };

    fetch(0);
    for (int start = 0; start < depth; start += SIDE) {
#pragma unroll
        for (int m = 0; m < ROWS; m += 2) a_slab[m / 2][i][j] = make_double2(next_a[m], next_a[m + 1]);
#pragma unroll
        for (int n = 0; n < COLUMNS; n += 2) b_slab[n / 2][i][j] = make_double2(next_b[n], next_b[n + 1]);
        __syncthreads();
        fetch(start + SIDE);
#pragma unroll
        for (int k = 0; k < SIDE; ++k) {
#pragma unroll
            for (int m = 0; m < ROWS; m += 2) {
#pragma unroll
                for (int n = 0; n < COLUMNS; n += 2) {
                    const double2 of_a = a_slab[m / 2][i][k], of_b = b_slab[n / 2][k][j];
                    sums[m][n] += of_a.x * of_b.x;
                    sums[m][n + 1] += of_a.x * of_b.y;
                    sums[m + 1][n] += of_a.y * of_b.x;
                    sums[m + 1][n + 1] += of_a.y * of_b.y;
                }
            }
        }
        __syncthreads();
    }

#pragma unroll
    for (int m = 0; m < ROWS; ++m) {
#pragma unroll
        for (int n = 0; n < COLUMNS; ++n)
            if (row + m * SIDE < height && column + n * SIDE < width)
                out[(row + m * SIDE) * width + column + n * SIDE] = sums[m][n];
    }
}
