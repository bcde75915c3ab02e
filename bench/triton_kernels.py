"""Triton kernels for the benchmark's jobs. Tensors are row-major unless strides are passed."""

import triton
import triton.language as tl
from triton.language import tensor as T


@triton.jit
def tile_position(tile: T, rows: T, columns: T) -> tuple[T, T]:
    """Tiles go down bands of 8 rows, so that neighbours share operands in L2."""
    first = tile // (8 * columns) * 8
    height = tl.minimum(rows - first, 8)
    within = tile % (8 * columns)
    return first + within % height, within // height


@triton.jit
def strided_gemm(
    a: T, b: T, c: T, M: T, N: T, K: T, a_m: T, a_k: T, b_n: T, b_k: T,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    row, column = tile_position(tl.program_id(0), tl.cdiv(M, BM), tl.cdiv(N, BN))
    m, n, k = row * BM + tl.arange(0, BM), column * BN + tl.arange(0, BN), tl.arange(0, BK)
    left = a + m[:, None] * a_m + k[None, :] * a_k
    right = b + n[None, :] * b_n + k[:, None] * b_k
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        x = tl.load(left, (m[:, None] < M) & (k[None, :] < K - start), 0.0)
        y = tl.load(right, (n[None, :] < N) & (k[:, None] < K - start), 0.0)
        acc = tl.dot(x, y, acc)
        left += BK * a_k
        right += BK * b_k
    tl.store(c + m[:, None] * N + n[None, :], acc.to(c.dtype.element_ty), (m[:, None] < M) & (n[None, :] < N))


@triton.jit
def tma_gemm(
    a: T, b: T, c: T, M: T, N: T, K: T,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, CTAS: tl.constexpr,
) -> None:  # fmt: skip
    rows, columns = tl.cdiv(M, BM), tl.cdiv(N, BN)
    # The store has its own counter, so that it does not hold up the next tile's first loads.
    stored = tl.program_id(0) - CTAS
    for tile in tl.range(tl.program_id(0), rows * columns, CTAS, flatten=True):
        row, column = tile_position(tile, rows, columns)
        acc = tl.zeros((BM, BN), tl.float32)
        for step in range(tl.cdiv(K, BK)):
            acc = tl.dot(a.load([row * BM, step * BK]), b.load([column * BN, step * BK]).T, acc)
        stored += CTAS
        row, column = tile_position(stored, rows, columns)
        c.store([row * BM, column * BN], acc.to(c.dtype))


@triton.jit
def grouped_gemm(
    a: T, b: T, sa: T, sb: T, c: T, bands: T, rows: T, N: T, K: T, sa_m: T, sa_k: T,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    """`bands` holds the group, first row and end for each row of tiles. With scales, BK is 128 and BN divides it."""
    row, column = tile_position(tl.program_id(0), rows, tl.cdiv(N, BN))
    group, start, end = tl.load(bands + 3 * row), tl.load(bands + 3 * row + 1), tl.load(bands + 3 * row + 2)
    m, n, steps = start + tl.arange(0, BM), column * BN + tl.arange(0, BN), tl.cdiv(K, BK)
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(steps):
        x, y = a.load([start, step * BK]), b.load([group * N + column * BN, step * BK])
        if sa is None:
            acc = tl.dot(x, y.T, acc)
        else:
            left = tl.load(sa + m * sa_m + step * sa_k, m < end, 0.0)
            right = tl.load(sb + (group * tl.cdiv(N, 128) + column * BN // 128) * steps + step)
            acc += tl.dot(x, y.T) * (left * right)[:, None]
    tl.store(c + m[:, None] * N + n[None, :], acc.to(c.dtype.element_ty), (m[:, None] < end) & (n[None, :] < N))


@triton.jit
def swiglu(x: T, w: T, y: T, scales: T, M: T, N: T, K: T, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr) -> None:
    """With scales, BN is 128."""
    row, column = tile_position(tl.program_id(0), tl.cdiv(M, BM), tl.cdiv(N, BN))
    gate, up = tl.zeros((BM, BN), tl.float32), tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        left = x.load([row * BM, k])
        gate = tl.dot(left, w.load([column * BN, k]).T, gate)
        up = tl.dot(left, w.load([N + column * BN, k]).T, up)
    value = gate * tl.sigmoid(gate) * up
    if scales is not None:
        m = row * BM + tl.arange(0, BM)
        scale = tl.maximum(tl.max(tl.abs(value), 1), 1e-4) / 448
        tl.store(scales + m * tl.cdiv(N, BN) + column, scale, m < M)
        value *= (1 / scale)[:, None]
    y.store([row * BM, column * BN], value.to(y.dtype))


@triton.jit
def logsumexp(x: T, w: T, parts: T, M: T, V: T, K: T, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr) -> None:
    """The grid's second axis splits the vocabulary; each split leaves a row of `parts`."""
    first = tl.program_id(0) * BM
    top, total = tl.full((BM,), -1e30, tl.float32), tl.zeros((BM,), tl.float32)
    for v in range(tl.program_id(1) * BN, V, tl.num_programs(1) * BN):
        logits = tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, BK):
            logits = tl.dot(x.load([first, k]), w.load([v, k]).T, logits)
        logits = tl.where((v + tl.arange(0, BN) < V)[None, :], logits, float("-inf"))
        new_top = tl.maximum(top, tl.max(logits, 1))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(logits - new_top[:, None]), 1)
        top = new_top
    m = first + tl.arange(0, BM)
    tl.store(parts + tl.program_id(1) * M + m, top + tl.log(total), m < M)


@triton.jit
def nearest(queries: T, keys: T, best: T, M: T, N: T, BM: tl.constexpr, BN: tl.constexpr, EVEN: tl.constexpr) -> None:
    first = tl.program_id(0) * BM
    q = queries.load([first, 0])
    top, at = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.int32)
    for n in range(0, N, BN):
        scores = tl.dot(q, keys.load([n, 0]).T)
        if not EVEN:
            scores = tl.where((n + tl.arange(0, BN) < N)[None, :], scores, float("-inf"))
        high, position = tl.max(scores, 1, return_indices=True)
        at = tl.where(high > top, n + position, at)
        top = tl.maximum(top, high)
    m = first + tl.arange(0, BM)
    tl.store(best + m, at, m < M)


@triton.jit
def paged_attention(
    q: T, k: T, v: T, table: T, lengths: T, o: T, scale: T, table_b: T,
    H: tl.constexpr, G: tl.constexpr, D: tl.constexpr, P: tl.constexpr, BN: tl.constexpr,
) -> None:  # fmt: skip
    """G is at most 16."""
    head, b = tl.program_id(0), tl.program_id(1)
    g, d, length = tl.arange(0, 16), tl.arange(0, D), tl.load(lengths + b)
    mine = ((b * H + head) * G + g[:, None]) * D + d[None, :]
    query = tl.load(q + mine, g[:, None] < G, 0.0)
    top, total = tl.full((16,), -1e30, tl.float32), tl.zeros((16,), tl.float32)
    acc = tl.zeros((16, D), tl.float32)
    for start in range(0, length, BN):
        n = start + tl.arange(0, BN)
        page = tl.load(table + b * table_b + n // P, n < length, 0)
        slots = ((page * P + n % P) * H + head)[:, None] * D + d[None, :]
        scores = tl.where(n[None, :] < length, tl.dot(query, tl.load(k + slots).T) * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * fade + tl.sum(p, 1)
        acc = tl.dot(p.to(query.dtype), tl.load(v + slots), acc * fade[:, None])
        top = new_top
    tl.store(o + mine, (acc / total[:, None]).to(query.dtype), g[:, None] < G)
