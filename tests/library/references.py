"""What each kernel in kernels/ computes, in whole-array NumPy and float64.

A reference takes the kernel's arguments, defines and dimensions by name, and gives its outputs by name. An output's
argument is what the tensor held before the launch. Results are left unrounded.
"""

import itertools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .formats import rounded


def product(a, b):
    return a @ np.swapaxes(b, -1, -2)


def spread(values, scales, columns, rows=1):
    """Values times their scales, each of which covers a block of rows x columns."""
    full = scales.repeat(rows, axis=-2).repeat(columns, axis=-1)
    return values * full[..., : values.shape[-2], : values.shape[-1]]


def groups(offsets):
    return enumerate(itertools.starmap(slice, itertools.pairwise(offsets)))


def softmax_of(x):
    p = np.exp(x - x.max(axis=-1, keepdims=True))
    return p / p.sum(axis=-1, keepdims=True)


def silu(x):
    return x / (1 + np.exp(-x))


# Dense products


def gemm(a, b, **_):
    return {"c": product(a, b)}


batched_gemm = gemm


def gemm_axpby(a, b, c, alpha, beta, **_):
    return {"c": alpha * product(a, b) + (beta * c if beta else 0)}


def gemm_bias(a, b, bias, ACT=0, **_):
    x = product(a, b) + bias
    return {"c": [x, np.maximum(x, 0), x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2, silu(x)][ACT]}


def gemm_fp8(a, sa, b, sb, **_):
    return gemm(a * sa[:, None], b * sb[:, None])


gemm_rowwise = gemm_fp8


def gemm_fp8_blockwise(a, sa, b, sb, **_):
    return gemm(spread(a, sa, 128), spread(b, sb, 128, 128))


def gemm_w4(a, w, zero, scale, T="bf16", G=128, **_):
    return gemm(a, rounded(spread(w - spread(np.ones(w.shape), zero, G), scale, G), T))


def gemm_mx(a, sa, b, sb, **_):
    return gemm(spread(a, sa, 32), spread(b, sb, 32))


def gemm_nvfp4(a, sa, b, sb, alpha, **_):
    return gemm(alpha * spread(a, sa, 16), spread(b, sb, 16))


gemm_mx_interleaved, gemm_nvfp4_interleaved = gemm_mx, gemm_nvfp4


def swiglu(x, w, **_):
    gate, up = np.split(product(x, w), 2, axis=1)
    return {"y": silu(gate) * up}


def swiglu_quant(x, w, **_):
    return quantize_fp8(swiglu(x, w)["y"])


def logsumexp(x, w, **_):
    return {"lse": np.logaddexp.reduce(product(x, w), axis=1)}


def nearest(queries, keys, **_):
    return {"best": product(queries, keys).argmax(axis=1)}


# Grouped products


def grouped_gemm(a, b, offsets, c, **_):
    c = c.copy()
    for e, rows in groups(offsets):
        c[rows] = product(a[rows], b[e])
    return {"c": c}


def grouped_gemm_k(a, b, offsets, **_):
    return {"c": np.stack([a[rows].T @ b[rows] for _, rows in groups(offsets)])}


def grouped_gemm_fp8(a, sa, b, sb, offsets, c, **_):
    return grouped_gemm(spread(a, sa, 128), spread(b, sb, 128, 128), offsets, c)


def grouped_gemm_fp8_masked(a, sa, b, sb, counts, c, M, **_):
    used = np.arange(M)[:, None] < counts[:, None, None]
    return {"c": np.where(used, gemm_fp8_blockwise(a, sa, b, sb)["c"], c)}


def grouped_gemm_fp8_k(a, sa, b, sb, blocks, **_):
    return grouped_gemm_k(spread(a, sa, 128).T, spread(b, sb, 128).T, 128 * blocks)


def grouped_gemm_mx(a, sa, b, sb, offsets, c, **_):
    return grouped_gemm(spread(a, sa, 32), spread(b, sb, 32), offsets, c)


def grouped_gemm_nvfp4(a, sa, b, sb, alpha, offsets, c, **_):
    return grouped_gemm(spread(a, sa, 16), spread(b, sb, 16) * alpha[:, None, None], offsets, c)


def unpadded(scales, offsets, blocks, row_count):
    packed = np.zeros((row_count, scales.shape[1]))
    for e, rows in groups(offsets):
        packed[rows] = scales[128 * blocks[e] :][: rows.stop - rows.start]
    return packed


def grouped_gemm_mx_interleaved(a, sa, offsets, blocks, **rest):
    return grouped_gemm_mx(a, unpadded(sa, offsets, blocks, len(a)), offsets=offsets, **rest)


def grouped_gemm_nvfp4_interleaved(a, sa, offsets, blocks, **rest):
    return grouped_gemm_nvfp4(a, unpadded(sa, offsets, blocks, len(a)), offsets=offsets, **rest)


# Quantizers


def block_peaks(x, columns, rows=1):
    across = np.maximum.reduceat(np.abs(x), np.arange(0, x.shape[1], columns), axis=1)
    return np.maximum.reduceat(across, np.arange(0, x.shape[0], rows), axis=0)


def quantize_fp8(x, rows=1, **_):
    scales = np.maximum(block_peaks(x, 128, rows), 1e-4) / 448
    return {"y": spread(x, 1 / scales, 128, rows), "scales": scales}


def quantize_fp8_blocks(x, **_):
    return quantize_fp8(x, rows=128)


def quantize_i8(x, **_):
    scales = np.maximum(np.abs(x).max(axis=1), 1e-4) / 127
    return {"y": x / scales[:, None], "scales": scales}


def times_reciprocal(x, divisor):
    """In f32, because the last bit decides which way a narrow scale rounds."""
    return x.astype(np.float32) * np.float32(1 / divisor)


def quantize_mx(x, TOP=448, **_):
    scales = rounded(times_reciprocal(np.maximum(block_peaks(x, 32), 1e-30), TOP), "ue8m0")
    return {"y": spread(x, 1 / scales, 32), "scales": scales}


def quantize_nvfp4(x, factor, **_):
    scales = rounded(np.maximum(times_reciprocal(block_peaks(x * factor, 16), 6), 2.0**-9), "ue4m3")
    return {"y": np.clip(spread(x * factor, 1 / scales, 16), -6, 6), "scales": scales}


# Rows


def softmax(x, **_):
    return {"y": softmax_of(x)}


def rmsnorm(x, weight, eps, **_):
    return {"y": x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + eps) * weight}


def standardized(x, eps):
    deviation = np.sqrt(x.var(axis=1, keepdims=True) + eps)
    return (x - x.mean(axis=1, keepdims=True)) / deviation, deviation


def layernorm(x, weight, bias, eps, **_):
    return {"y": standardized(x, eps)[0] * weight + bias}


def layernorm_backward(x, weight, dy, eps, dweight, dbias, D, **_):
    normal, deviation = standardized(x, eps)
    dx = [(np.eye(D) - (1 + np.outer(n, n)) / D) @ g for n, g in zip(normal, dy * weight, strict=True)]
    return {"dx": dx / deviation, "dweight": dweight + (dy * normal).sum(axis=0), "dbias": dbias + dy.sum(axis=0)}


def cross_entropy(logits, labels, V, **_):
    p, used = softmax_of(logits), labels >= 0
    loss = -np.log(p[np.arange(len(p)), labels])
    return {"loss": loss * used, "grad": (p - (np.arange(V) == labels[:, None])) * used[:, None]}


def topk(x, K=8, **_):
    indices = np.lexsort((-np.nan_to_num(x), ~np.isnan(x)), axis=1)[:, :K]
    return {"values": np.take_along_axis(x, indices, axis=1), "indices": indices}


def prefix_sum(x, **_):
    return {"y": x.cumsum(axis=1)}


# Attention


def logits_of(q, k, scale, causal):
    scores = product(q, k) * scale
    return np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf) if causal else scores


def attention(q, k, v, scale, CAUSAL=1, **_):
    k, v = (x.repeat(q.shape[-3] // x.shape[-3], axis=-3) for x in (k, v))
    return {"o": softmax_of(logits_of(q, k, scale, CAUSAL)) @ v}


def attention_varlen(q, k, v, offsets, scale, o, CAUSAL=1, **_):
    o = o.copy()
    for _b, rows in groups(offsets):
        if rows.stop > rows.start:
            o[rows] = attention(*(x[rows].swapaxes(0, 1) for x in (q, k, v)), scale, CAUSAL)["o"].swapaxes(0, 1)
    return {"o": o}


def attention_paged(q, k, v, table, lengths, scale, **_):
    o = np.zeros(q.shape)
    for b in np.flatnonzero(lengths):
        keys, values = (np.concatenate(x[table[b]])[: lengths[b]].swapaxes(0, 1) for x in (k, v))
        o[b] = attention(q[b], keys, values, scale, CAUSAL=0)["o"]
    return {"o": o}


def attention_backward(q, k, v, dout, scale, dq, CAUSAL=1, **_):
    p, dp = softmax_of(logits_of(q, k, scale, CAUSAL)), product(dout, v)
    ds = p * (dp - (p * dp).sum(axis=-1, keepdims=True)) * scale
    return {"dq": dq + ds @ k, "dk": ds.swapaxes(-1, -2) @ q, "dv": p.swapaxes(-1, -2) @ dout}


def linear_attention(q, k, v, **_):
    return {"o": np.tril(product(q, k)) @ v}


def rope(x, positions, frequencies, HALF, **_):
    angle = rounded(np.outer(positions, frequencies), "f32")
    turned = (x[..., :HALF] + 1j * x[..., HALF:]) * np.exp(1j * angle)[:, None]
    return {"x": np.concatenate([turned.real, turned.imag], axis=-1)}


def cache_append(x, slots, cache, **_):
    flat = np.concatenate(cache)
    flat[slots[slots >= 0]] = x[slots >= 0]
    return {"cache": flat.reshape(cache.shape)}


# Mixture of experts


def moe_route(logits, K=2, **_):
    best = topk(softmax_of(logits), K)
    return {"experts": best["indices"], "weights": best["values"]}


def moe_sort(experts, E, **_):
    return {"offsets": np.searchsorted(np.sort(experts), np.arange(E + 1)), "order": experts.argsort(kind="stable")}


def moe_gemm(x, w, offsets, order, y, TOP=2, **_):
    return {"y": grouped_gemm(x[order // TOP], w, offsets, y[order])["c"][order.argsort()]}


def moe_combine(parts, weights, **_):
    return {"y": np.einsum("skd,sk->sd", parts, weights)}


# Others


def transpose(x, **_):
    return {"y": x.T}


def conv2d(x, w, R, S, STRIDE=1, PAD=1, **_):
    padded = np.pad(x, [(0, 0), (PAD, PAD), (PAD, PAD), (0, 0)])
    windows = sliding_window_view(padded, (R, S), axis=(1, 2))[:, ::STRIDE, ::STRIDE]
    return {"y": np.einsum("bhwcrs,frsc->bhwf", windows, w, optimize=True)}


def max_pool(x, SIZE=2, **_):
    return {"y": sliding_window_view(x, (SIZE, SIZE), axis=(1, 2))[:, ::SIZE, ::SIZE].max(axis=(-2, -1))}


def embedding_bag(table, indices, offsets, **_):
    return {"y": np.stack([table[indices[bag]].sum(axis=0) for _, bag in groups(offsets)])}


def histogram(x, low, per_unit, counts, BINS, **_):
    edges = low + np.arange(BINS + 1) / per_unit
    return {"counts": counts + np.histogram(x[x < edges[-1]], edges)[0]}


def adamw(weight, mean, square, grad, rate, beta1, beta2, eps, decay, step, **_):
    mean, square = beta1 * mean + (1 - beta1) * grad, beta2 * square + (1 - beta2) * grad**2
    move = mean / (1 - beta1**step) / (np.sqrt(square / (1 - beta2**step)) + eps)
    return {"weight": weight - rate * (move + decay * weight), "mean": mean, "square": square}
