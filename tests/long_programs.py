"""Kernels that are long in one way each, for checking that the compiler's work grows no faster than its input."""

HEAD = "kernel long(x: f32[M, N], a: bf16[M, K], b: bf16[N, K], at: i32[M], out y: f32[M, N], inout z: f32[M, N]) {\n"


def tiled(lines, last="v"):
    body = "\n".join(["var v = x[m, n]", *lines, f"y[m, n] = {last}"])
    return f"{HEAD}parallel m in tiles(M, size = 16), n in tiles(N, size = 32) {{\n{body}\n}}\n}}\n"


def repeated(line):
    return lambda count: tiled(line.format(i=i + 1) for i in range(count))


def nested(opening, count):
    """As many nests as make up `count`, each nearly as deep as the frontend allows."""
    depth = min(count, 50)
    nest = "\n".join(opening.format(i=i) for i in range(depth)) + "\nv = v * 0.5 + x[m, n]\n" + "}\n" * depth
    return tiled([nest] * (count // depth))


def parameters(count):
    names = [f"x{i}" for i in range(min(count, 60))]
    terms = "\n".join(f"v += {names[i % len(names)]}[m + {i}]" for i in range(count))
    signature = ", ".join(f"{name}: f32[M]" for name in names)
    body = f"parallel m in tiles(M, size = 128) {{\nvar v = zeros(f32, m)\n{terms}\ny[m] = v\n}}"
    return f"kernel long({signature}, out y: f32[M]) {{\n{body}\n}}\n"


def carried(count):
    lines = [f"var s{i} = {i}.0" for i in range(count + 1)]
    lines += ["for j in range(K) {", *(f"s{i} = s{i} * 0.5 + s{i + 1}" for i in range(count)), f"s{count} += 1", "}"]
    return tiled([*lines, "v += (a[m, 0:16] @ b[n, 0:16].T) as f32"], "v + s0")


KINDS = {
    "arithmetic": repeated("v = v * 0.5 + {i}"),
    "diamonds": repeated("v = where(v > {i}, v * v, v + 1)"),
    "scalars": lambda count: tiled(["var s = K", *(f"s = s * 3 + {i}" for i in range(count))], "v + (s as f32)"),
    "indices": lambda count: tiled(["var i = at[m]", *(f"i = i * 3 + {i}" for i in range(count))], "x[i, n]"),
    "gathers": lambda count: tiled(["var i = at[m]", *["i = at[i]"] * count], "x[i, n]"),
    "loads": repeated("v += x[m + {i}, n]"),
    "stores": repeated("z[m, n] = v + {i}"),
    "updates": repeated("z[m, n] = z[m, n] * {i}"),
    "atomics": repeated("atomic_add(z[m + {i}, n], v)"),
    "reductions": repeated("v = v - max(v, axis = 0)[None, :] * {i}"),
    "scans": repeated("v = cumsum(v, axis = 0)"),
    "transposes": repeated("v = (v.T + z[n, m]).T"),
    "branches": repeated("if K > {i} {{ v = v + 1 }}"),
    "loops": repeated("for j in range(K) {{ v = v * 0.5 + {i} }}"),
    "products": repeated("v += matmul(a[m, {i} * 16 : {i} * 16 + 16], b[n, 0:16].T, f32)"),
    "product_loops": repeated("for k in tiles(K, size = 16) {{ v += matmul(a[m, k], b[n, k].T, f32) }}"),
    "nested_loops": lambda count: nested("for j{i} in range(K) {{", count),
    "nested_branches": lambda count: nested("if K > {i} {{", count),
    "parameters": parameters,
    "carried": carried,
}
