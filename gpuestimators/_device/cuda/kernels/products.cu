// Products of X, or of its transpose, with a few vectors: in float64, at the speed of one read.
constexpr int THREADS = 256, OUTPUTS = 4;

// The share of a product that a team of neighbouring lanes computes: OUTPUTS rows by K targets, over one slab of the
// inner dimension. Teams differ first in their rows, so that a warp reads neighbouring addresses even if a team is one
// lane; then in their targets, which share X in the cache.
template <class Number, int K>
struct Team {
    Number sums[OUTPUTS][K] = {};
    long long first_row, row_step, rows, first_target, targets, slab;
    int lanes, lane;

    // A bundle is up to 32 teams whose rows interleave.
    __device__ Team(long long rows, long long targets, int lanes, long long slabs) : rows(rows), targets(targets), lanes(lanes) {
        long long team = ((long long)blockIdx.x * THREADS + threadIdx.x) / lanes, target_sets = (targets + K - 1) / K;
        row_step = min((rows + OUTPUTS - 1) / OUTPUTS, 32LL);
        long long bundles = (rows + OUTPUTS * row_step - 1) / (OUTPUTS * row_step), bundle = team / row_step / target_sets;
        lane = threadIdx.x % lanes;
        first_target = team / row_step % target_sets * K;
        first_row = bundle % bundles * OUTPUTS * row_step + team % row_step;
        slab = bundle / bundles;
        if (slab >= slabs) slab = slabs - 1, first_row = rows;
    }

    // Past the edge a team repeats the last row or target, as all lanes must take part in the shuffles.
    __device__ long long row(int r) const { return min(first_row + r * row_step, rows - 1); }
    __device__ long long target(int c) const { return min(first_target + c, targets - 1); }

    template <class Left, class Right>
    __device__ __forceinline__ void multiply(long long begin, long long end, Left left, Right right) {
#pragma unroll(K == 1 ? 4 : 2)
        for (long long inner = begin + lane; inner < end; inner += lanes)
#pragma unroll
            for (int r = 0; r < OUTPUTS; r++) {
                Number entry = left(r, inner);
#pragma unroll
                for (int c = 0; c < K; c++) sums[r][c].add_product(entry, right(inner, c));
            }
        for (int distance = lanes / 2; distance; distance /= 2)
#pragma unroll
            for (int i = 0; i < OUTPUTS * K; i++) sums[i / K][i % K].add(sums[i / K][i % K].across(distance));
    }

    template <class Store>
    __device__ __forceinline__ void finish(Store store) {
#pragma unroll
        for (int i = 0; i < OUTPUTS * K; i++)
            if (i % lanes == lane && first_row + i / K * row_step < rows && first_target + i % K < targets)
                store(row(i / K), target(i % K), sums[i / K][i % K]);
    }
};

// out = X coef + intercept; `overflow` is set if any of it is not finite. coef is contiguous, of shape (p, k).
template <class T, int K>
__global__ void __launch_bounds__(THREADS)
    affine(Matrix X, const double* __restrict__ coef, const double* intercept, int lanes, Matrix out, int* overflow) {
    Team<Plain, K> team(X.rows, out.columns, lanes, 1);
    team.multiply(
        0, X.columns, [&](int r, long long j) { return Plain::of(load<T>(X.at(team.row(r), j))); },
        [&](long long j, int c) { return coef[j * out.columns + team.target(c)]; });
    team.finish([&](long long i, long long c, Plain sum) {
        if (!out.store(i, c, sum.high + intercept[c])) *overflow = 1;
    });
}

// out = w ((Y − origin) − (X − origin) coef − level), contiguous, of shape (n, k).
template <class T, int K, bool EXACT, class Number = typename Precision<EXACT>::Number>
__global__ void __launch_bounds__(THREADS)
    residuals(Matrix X, Matrix Y, Matrix w, const double* __restrict__ origin, const double* __restrict__ coef,
              const double* level, long long k, int lanes, Number* out) {
    Team<Number, K> team(X.rows, k, lanes, 1);
    team.multiply(
        0, X.columns, [&](int r, long long j) { return Number::difference(origin[j], load<T>(X.at(team.row(r), j))); },
        [&](long long j, int c) { return coef[j * k + team.target(c)]; });
    team.finish([&](long long i, long long c, Number sum) {
        sum.add(Number::difference(c < Y.columns ? Y(i, c) : 0, origin[X.columns + c]));
        sum.add(Number::of(-level[c]));
        Number weighted = {};
        double weight = w.columns ? w(i, 0) : 1;
        if (weight > 0) weighted.add_product(sum.normalised(), weight);
        out[i * k + c] = weighted;
    });
}

// out[slab] = [X − origin, 1]ᵀ residuals over that slab of rows, of shape (p + 1, k).
template <class T, int K, bool EXACT, class Number = typename Precision<EXACT>::Number>
__global__ void __launch_bounds__(THREADS)
    correlations(Matrix X, const double* origin, const Number* __restrict__ residuals, long long k, int lanes,
                 long long slab_rows, Number* out) {
    long long p = X.columns;
    Team<Number, K> team(p, k, lanes, (X.rows + slab_rows - 1) / slab_rows);
    double origins[OUTPUTS];
#pragma unroll
    for (int r = 0; r < OUTPUTS; r++) origins[r] = origin[team.row(r)];
    long long begin = team.slab * slab_rows, end = min(X.rows, begin + slab_rows);
    Number totals[K] = {};
    team.multiply(
        begin, end, [&](int r, long long i) {
            if (r == 0)
#pragma unroll
                for (int c = 0; c < K; c++) totals[c].add(residuals[i * k + team.target(c)]);
            return Number::difference(load<T>(X.at(i, team.row(r))), origins[r]);
        },
        [&](long long i, int c) { return residuals[i * k + team.target(c)]; });
    out += team.slab * (p + 1) * k;
    team.finish([&](long long j, long long c, Number sum) { out[j * k + c] = sum; });
#pragma unroll
    for (int c = 0; c < K; c++) {
        for (int distance = lanes / 2; distance; distance /= 2) totals[c].add(totals[c].across(distance));
        if (team.first_row == 0 && team.lane == 0) out[p * k + team.target(c)] = totals[c];
    }
}

// (high, low) += the sum of `parts` over its slabs, in twice the precision: a block an entry.
template <bool EXACT, class Number = typename Precision<EXACT>::Number>
__global__ void __launch_bounds__(THREADS) add_slabs(const Number* parts, long long slabs, double* high, double* low) {
    __shared__ Twofold shares[THREADS / 32];
    Twofold sum = {};
    for (long long slab = threadIdx.x; slab < slabs; slab += THREADS) {
        Number part = parts[slab * gridDim.x + blockIdx.x];
        sum.add({part.high, part.rest()});
    }
    for (int distance = 16; distance; distance /= 2) sum.add(sum.across(distance));
    if (threadIdx.x % 32 == 0) shares[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x) return;
    sum = {high[blockIdx.x], low[blockIdx.x]};
    for (Twofold share : shares) sum.add(share);
    sum = sum.normalised();
    high[blockIdx.x] = sum.high, low[blockIdx.x] = sum.low;
}
