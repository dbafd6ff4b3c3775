// The kernels of `products.cu` for contiguous rows that a block's registers can hold, with which one read is enough.
// A block takes a slab of rows, a few at a time, and a thread COLUMNS columns of them.
constexpr int THREADS = 256, COLUMNS = 8;

template <class T, int K>
struct Sweep {
    static constexpr int ROWS = K < 4 ? 16 / sizeof(T) : 2;  // as many as stay in registers
    const Matrix& X;
    const long long begin, end;
    // The first ROWS × K threads each finish one product.
    const int own_row = threadIdx.x / K, own_target = threadIdx.x % K;
    double origins[COLUMNS], coefs[COLUMNS][K], z[ROWS][COLUMNS];
    T next[ROWS][COLUMNS] = {};

    __device__ __forceinline__ Sweep(const Matrix& X, const double* origin, const double* coef, long long slab_rows)
        : X(X), begin(blockIdx.x * slab_rows), end(min(X.rows, begin + slab_rows)) {
#pragma unroll
        for (int j = 0; j < COLUMNS; j++) {
            origins[j] = origin && has(j) ? origin[column(j)] : 0;
#pragma unroll
            for (int c = 0; c < K; c++) coefs[j][c] = has(j) ? coef[column(j) * K + c] : 0;
        }
        fetch(begin);
    }

    __device__ __forceinline__ int column(int j) const { return threadIdx.x + j * blockDim.x; }
    __device__ __forceinline__ bool has(int j) const { return column(j) < (int)X.columns; }

    __device__ __forceinline__ void fetch(long long first) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const T* row = (const T*)X.at(min(first + r, end - 1), 0);
#pragma unroll
            for (int j = 0; j < COLUMNS; j++)
                if (has(j)) next[r][j] = __ldg(row + column(j));
        }
    }

    // Centres the rows from `first` into z, and sends for those after them.
    __device__ __forceinline__ void advance(long long first) {
#pragma unroll
        for (int i = 0; i < ROWS * COLUMNS; i++)
            z[i / COLUMNS][i % COLUMNS] = widen(next[i / COLUMNS][i % COLUMNS]) - origins[i % COLUMNS];
        fetch(first + ROWS);
    }

    // This thread's entry of z coef, if it has one. The block must synchronise before it calls again.
    __device__ __forceinline__ double product() const {
        __shared__ double shares[THREADS / 32][ROWS * K];
        int lane = threadIdx.x % 32;
        double sums[ROWS][K] = {};
#pragma unroll
        for (int i = 0; i < COLUMNS * ROWS * K; i++)
            sums[i / K % ROWS][i % K] += z[i / K % ROWS][i / K / ROWS] * coefs[i / K / ROWS][i % K];

        // Lanes trade half of their rows at each step, so the warp sums all rows for the shuffles of about one.
#pragma unroll
        for (int distance = 16; distance; distance /= 2) {
            int half = ROWS * distance / 32;
            bool upper = lane & distance;
#pragma unroll
            for (int i = 0; i < max(half, 1) * K; i++) {
                double low = sums[i / K][i % K], high = sums[i / K + half][i % K];
                sums[i / K][i % K] = (upper ? high : low) + __shfl_xor_sync(WARP, upper ? low : high, distance);
            }
        }
        if (lane % (32 / ROWS) == 0)
#pragma unroll
            for (int c = 0; c < K; c++) shares[threadIdx.x / 32][lane / (32 / ROWS) * K + c] = sums[0][c];
        __syncthreads();
        double total = 0;
        if (own_row < ROWS)
            for (int warp = 0; warp < blockDim.x / 32; warp++) total += shares[warp][threadIdx.x];
        return total;
    }
};

template <class T, int K>
__global__ void __launch_bounds__(THREADS)
    long_affine(Matrix X, const double* coef, const double* intercept, long long slab_rows, Matrix out, int* overflow) {
    Sweep<T, K> rows(X, nullptr, coef, slab_rows);
    double level = intercept[rows.own_target];
    for (long long first = rows.begin; first < rows.end; first += rows.ROWS) {
        rows.advance(first);
        double value = rows.product() + level;
        if (rows.own_row < rows.ROWS && first + rows.own_row < rows.end && !out.store(first + rows.own_row, rows.own_target, value))
            *overflow = 1;
        __syncthreads();
    }
}

// `residuals` and `correlations` together.
template <class T, int K>
__global__ void __launch_bounds__(THREADS)
    long_gradient(Matrix X, Matrix Y, Matrix w, const double* origin, const double* coef, const double* level,
                  long long slab_rows, double* out) {
    constexpr int ROWS = Sweep<T, K>::ROWS;
    __shared__ double residuals[ROWS * K], totals[ROWS * K];
    Sweep<T, K> rows(X, origin, coef, slab_rows);
    int p = X.columns;
    bool finishes = rows.own_row < ROWS;
    if (finishes) totals[threadIdx.x] = 0;

    double sums[COLUMNS][K] = {};
    Word target, weight;
    auto fetch = [&](long long first) {
        if (!finishes) return;
        long long row = min(first + rows.own_row, rows.end - 1);
        if (rows.own_target < Y.columns) target.fetch(Y.at(row, rows.own_target), Y.wide);
        if (w.columns) weight.fetch(w.at(row, 0), w.wide);
    };
    fetch(rows.begin);
    for (long long first = rows.begin; first < rows.end; first += ROWS) {
        double y = target.value(Y.wide), counts = first + rows.own_row >= rows.end ? 0 : w.columns ? weight.value(w.wide) : 1;
        rows.advance(first);
        fetch(first + ROWS);
        double fitted = rows.product();
        if (finishes) {
            double residual = ((y - origin[p + rows.own_target]) - level[rows.own_target]) - fitted;
            totals[threadIdx.x] += residuals[threadIdx.x] = counts > 0 ? counts * residual : 0;
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < ROWS * K * COLUMNS; i++)
            sums[i % COLUMNS][i / COLUMNS % K] += rows.z[i / COLUMNS / K][i % COLUMNS] * residuals[i / COLUMNS];
    }

    out += blockIdx.x * (p + 1LL) * K;
#pragma unroll
    for (int i = 0; i < COLUMNS * K; i++)
        if (rows.has(i / K)) out[rows.column(i / K) * K + i % K] = sums[i / K][i % K];
    if (threadIdx.x >= K) return;
    double total = 0;
    for (int r = 0; r < ROWS; r++) total += totals[r * K + threadIdx.x];
    out[p * K + threadIdx.x] = total;
}
