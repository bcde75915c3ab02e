"""Values that take statements or matrix instructions: products, sums over loops, recurrences and branches."""

import contextlib
import math

from .choices import part
from .leaves import positions
from .program import ANY, EXACT, FLOATS, INTS, MAX_TENSORS, MAX_WORK, is_int, lengths
from .values import Values, exact, inserted, share

FP8 = ["fp8e4m3", "fp8e5m2"]
SMALL_INTS = ["i8", "i8", "u8", "i4", "u4"]
FP8_SUM = 2**13  # what the fp8 instructions add without loss
PRODUCT_WORK = 80 * MAX_WORK
# MXFP8, MXFP4 and NVFP4: the types of the values, that of the scales, and how many values share one.
BLOCK_FORMATS = [([*FP8, "fp4e2m1"], "ue8m0", 32), (["fp4e2m1"], "ue8m0", 32), (["fp4e2m1"], "ue4m3", 16)]


def multiplies(elem, shape):
    return len(shape) == 2 and elem in ("f32", "i32", "f64", "f16")


def longest(shape):
    return (max(shape, key=lambda axis: axis.size or 16),)


class Loops(Values):
    def forms(self, elem, shape, limit):
        forms = super().forms(elem, shape, limit)
        if elem not in FLOATS + INTS or len(self.scopes) == 1:
            return forms
        room, nests = exact(elem, limit), len(self.scopes) < 5 and self.work(shape) <= MAX_WORK // 2
        return {
            **forms,
            self.product: 7 * (multiplies(elem, shape) and room >= 64),
            self.narrow_product: 2 * (len(shape) == 2 and elem in ("bf16", "f16") and room >= 64),
            self.product_loop: 12 * (nests and multiplies(elem, shape) and room >= 2000),
            self.attention: 2 * (nests and elem == "f32" and len(shape) == 2 and room >= 2**16),
            self.chunk: 4 * (multiplies(elem, shape) and elem == "f32" and room >= 2**16 and 0 < shape[0].size <= 64),
            self.reduction_loop: 2.5 * (nests and len(shape) < 4 and room >= 100),
            self.recurrence: 1.2 * nests,
            self.branch: 1 * (len(self.scopes) < 5),
        }

    # Products.

    @part
    def operand(self, elem, rows, inner, limit, depth, flipped):
        """A [rows, inner] matrix, or [inner, rows] if flipped, which may be stored either way."""
        stored_flipped = self.chance(0.3)
        shape = (inner, rows) if stored_flipped else (rows, inner)
        text = self.value(elem, shape, limit, depth) if self.odd(0.3) else self.load(elem, shape, limit, depth)
        return text if stored_flipped == flipped else f"{text}.T"

    @part
    def chained_operand(self, elem, rows, inner, limit, depth, flipped):
        shape = (inner, rows) if flipped else (rows, inner)
        text = self.product("f32", shape, 4096, depth)
        text = f"min(abs({text}), {limit})" if self.chance(0.5) else f"(({text} as i32) % {limit + 1})"
        return self.bind(f"{text} as {elem}", elem, shape, limit)

    @part
    def scaled_operand(self, rows, inner, limit, depth, flipped, standard):
        elem = self.pick(["fp8e4m3", "fp8e4m3", "fp4e2m1", "fp4e2m1", "fp8e5m2", "i4", "u4", "i8", "bf16", "f16"])
        scale_elem = self.pick(["f32", "f32", "ue4m3", "ue8m0", "bf16", "f16"])
        indices, dims, lasts = [], [], [16, 16, 32, 32, 128, 128, 1, 24, 64, 1024]
        if standard:
            elem, scale_elem, lasts = self.pick(standard[0]), standard[1], [standard[2]] * 5 + [64]
        for axis, runs in ((rows, [1, 1, 1, 16, 128]), (inner, lasts)):
            index, dim = (f"arange({axis.text})", axis.text) if axis.kind == "const" else (axis.text, axis.dim)
            run = self.pick(runs)
            indices.append(f"{index} // {run}" if run > 1 else index)
            dims.append(f"cdiv({dim}, {run})")
        most = 4 if limit >= 8 else 2
        scales = self.new_parameter(scale_elem, dims, most, values=f"integers:1:{most + 1}")
        scales.limit = ANY if scale_elem == "ue8m0" else most  # so that no other load reads outside it
        scales.interleaved = scale_elem[0] == "u" and self.chance(0.4)
        text = f"scaled({self.load(elem, (rows, inner), limit // most, depth)}, {scales.name}[{', '.join(indices)}])"
        return f"{text}.T" if flipped else text

    def operand_types(self, elem, most):
        if elem == "i32":
            return self.pick(SMALL_INTS), self.pick(SMALL_INTS)
        if elem != "f32":
            return elem, elem
        scales = most >= 2 and len(self.parameters) < MAX_TENSORS
        first = self.weighted({"bf16": 5, "f16": 3, "fp8": 3, "tf32": 1, "f32": 1, "scaled": 3 * scales})
        if first == "fp8":
            return self.pick([*FP8 * 3, "fp4e2m1"]), self.pick([*FP8 * 3, "fp4e2m1"])
        return (
            self.shuffled([first, self.pick(["scaled", "scaled", "bf16", "fp8e4m3"])])
            if first == "scaled"
            else (first, first)
        )

    @part
    def multiply(self, elem, shape, inner, most_term, depth):
        """A product over `inner`, none of whose terms passes `most_term`."""
        most = math.isqrt(int(min(most_term, 2**20)))
        types = self.operand_types(elem, most)
        narrow = any(name[:2] == "fp" or name == "scaled" for name in types)
        if narrow:
            most = min(most, 8 if "scaled" in types else max(math.isqrt(FP8_SUM // 2 // inner.terms), 1))
        sides, fast = [], set(types) <= set(FP8) and most_term * inner.terms <= FP8_SUM
        standard = self.pick([None, None, *BLOCK_FORMATS]) if "scaled" in types else None
        for flipped, (name, rows) in enumerate(zip(types, shape, strict=True)):
            if name == "scaled":
                sides.append(self.scaled_operand(rows, inner, most, depth, flipped, standard))
            elif depth > 0 and self.odd(0.04 if flipped else 0.2):
                sides.append(self.chained_operand(name, rows, inner, min(most, EXACT[name] - 1), depth - 1, flipped))
            else:
                sides.append(self.operand(name, rows, inner, min(most, EXACT[name]), depth, flipped))
        if elem == "f32" and types[0] in ("bf16", "f16") and "scaled" not in types:
            return self.pick(["matmul({}, {}, f32)", "(({} @ {}) as f32)"]).format(*sides)
        return self.pick(["({} @ {})"] * 4 + ["matmul({}, {})"] + ["matmul({}, {}, fast = true)"] * fast).format(*sides)

    def inner_axis(self, elem, shape, room):
        room = min(room, 24) if elem == "f64" else room  # so that its operands fit the smallest shared memory
        fixed = [loop for loop in self.loops if loop.kind == "tiles" and not loop.free and loop not in shape]
        fixed = [loop for loop in fixed if loop.size <= room]
        if fixed and self.chance(0.6):
            return self.pick(fixed)
        return self.axis_within(min(room, PRODUCT_WORK // self.work(shape), self.tile_room(longest(shape))))

    def product(self, elem, shape, limit, depth):
        room = exact(elem, min(limit, 2**30))
        inner = self.inner_axis(elem, shape, room)
        text = self.multiply(elem, shape, inner, room // inner.size, depth)
        return f"abs({text})" if elem == "f16" else text  # a bare one could not be widened after a `let`

    def narrow_product(self, elem, shape, limit, depth):
        room = exact(elem, limit)
        inner = self.inner_axis(elem, shape, room)
        return f"max({self.multiply(elem, shape, inner, room // inner.size, depth)}, -9)"

    def chunk(self, elem, shape, limit, depth):
        """As in linear attention: a square tile whose axes are both `rows`, masked to a triangle."""
        rows = shape[0]
        scores = self.multiply(elem, (rows, rows), self.axis_within(64), 1, 0)
        square = f"where({positions((rows, rows), 0)} >= {positions((rows, rows), 1)}, {scores}, 0)"
        return f"matmul({square} as f16, {self.value('f16', shape, 3, depth - 1)}, f32)"

    # Loops.

    def iterator(self, loop, bounds=None):
        """Its indices stay within 0 .. loop.dim."""
        if not bounds:
            loaded = self.odd(0.1) and len(self.parameters) < MAX_TENSORS
            lo = self.pick([self.between(1, 17), 16, f"{self.scalar_index()} % 5"]) if self.odd(0.2) else None
            hi = (
                f"min({self.load('i32', (), 2 * loop.extent + 1, -1)} + {loop.extent // 2}, {loop.dim})"
                if loaded
                else loop.dim
            )
            hi = f"min({self.index_math((), [], 2)}, {hi})" if self.odd(0.15) else hi
            bounds = f"{lo}, {hi}" if lo else hi
        size = f", size = {loop.size}" if loop.kind == "tiles" and loop.size else ""
        return f"{loop.text} in {loop.kind}({bounds}{size})"

    @contextlib.contextmanager
    def nest(self, loops):
        with contextlib.ExitStack() as blocks:
            for loop in loops:
                blocks.enter_context(self.block(f"for {self.iterator(loop)}", [loop]))
            if self.odd(0.1) and not self.only_sums:
                blocks.enter_context(self.block(f"if {self.value('bool', (), ANY, 1)}"))
            yield

    def variable(self, elem, shape, limit, depth):
        depth = min(depth, 0) if self.only_sums else depth  # no loop may come before theirs
        first = (
            self.value(elem, shape, limit, depth) if self.chance(0.3) or not shape else f"zeros({elem}{lengths(shape)})"
        )
        name = self.fresh("v")
        self.emit(f"var {name} = {first}")
        return name

    def summing_loops(self, shape, most, kinds):
        """One loop or two, of at most `most` indices in all; the first of two is over a range."""
        nested = most >= 64 and self.chance(0.15) and not self.only_sums
        outer = [self.new_loop(shape, {"range": 1}, min(most // 16, 3))] if nested else []
        loops = [*outer, self.new_loop(shape, kinds, most // max([loop.extent for loop in outer] + [1]))]
        return loops, math.prod(max(loop.extent, 1) for loop in loops)

    def product_loop(self, elem, shape, limit, depth):
        count = self.pick([1] * 6 + [2, 2, 3])
        room = exact(elem, min(limit, 2**30)) // count
        sums = [self.variable(elem, shape, min(room // 4, 64), depth - 1) for _ in range(self.between(1, count))]
        most = min(PRODUCT_WORK // self.work(shape), room // 2)
        loops, terms = self.summing_loops(longest(shape), most, {"free": 6, "fixed": 2, "range": 2})
        with self.nest(loops):
            for number in range(count):
                self.accumulate(sums[number % len(sums)], elem, shape, loops[-1], room // 2 // terms, depth)
        return f"({' + '.join(sums)})" if len(sums) > 1 else sums[0]

    @part
    def accumulate(self, name, elem, shape, loop, most_term, depth):
        inner = loop
        if loop.kind == "range":
            inner = self.inner_axis(elem, shape, max(most_term, 1))
            most_term //= inner.size
        scales = elem != "f16" and most_term >= 36 and self.chance(0.25)
        text = self.multiply(elem, shape, inner, max(most_term // (4 if scales else 1), 1), depth)
        if scales:
            text = f"{text} * {self.spread(elem, shape, 4, 1)}"
        if self.only_sums:
            return self.emit(f"{name} += {text}")
        if not loop.free and self.chance(0.25):  # as an online softmax fades its sum
            self.emit(f"{name} *= {self.spread(elem, shape, 1, depth - 1)}")
        return self.emit(self.pick(["{0} += {1}"] * 6 + ["{0} -= {1}", "{0} = {1} + {0}"]).format(name, text))

    def attention(self, elem, shape, limit, depth):
        """The online softmax's loop, with a weight of 1 for each best score and 0 for the rest."""
        rows = shape[0]
        keys = self.new_loop(longest(shape), {"free": 4, "fixed": 1}, PRODUCT_WORK // 2 // self.work(shape))
        causal = rows.kind == "tiles" and self.chance(0.6)
        top, total, out = self.fresh("v"), self.fresh("v"), self.fresh("v")
        self.emit(f"var {top} = full(f32, -1e30, {rows.text}); var {total} = zeros(f32, {rows.text})")
        self.emit(f"var {out} = zeros(f32{lengths(shape)})")
        # Values may use the `len` and `end` of fixed keys, so those must not follow a size that the schedule picks.
        bounds = f"min({rows.text}.end, {keys.dim})" if causal and (keys.free or not rows.free) else None
        with self.block(f"for {self.iterator(keys, bounds)}", [keys]):
            narrow = self.pick(["bf16", "bf16", "bf16", "f16", "f16", "fp8e4m3", "tf32", "f32"])
            latent = shape[1].kind == "const" and self.chance(0.25)  # the keys are the values too
            if latent:
                values = self.bind(self.load(narrow, (keys, shape[1]), 3, 0), narrow, (keys, shape[1]), 3)
                scores = f"matmul({self.operand(narrow, rows, shape[1], 3, 0, False)}, {values}.T, f32)"
            else:
                inner = self.axis_within(min(128, self.tile_room(longest((rows, keys)))))
                scores = self.multiply(elem, (rows, keys), inner, 9, 0)
            # Scores that differ by 4 or more round to these weights through `exp` too.
            weight = self.pick(["({} == {}) as f32", "round(exp({} - {}))"])
            if "exp" in weight:
                scores = f"{scores} * ({self.spread(elem, (), 2, 0)} * 4)"
            if causal:
                scores = f"where({rows.text}[:, None] >= {keys.text}[None, :], {scores}, -inf)"
            self.emit(f"let scores = {scores}")
            self.emit(f"let best = max({top}, max(scores, axis = 1))")
            self.emit(f"let weights = {weight.format('scores', 'best[:, None]')}")
            self.emit(f"let fade = {weight.format(top, 'best')}")
            self.emit(f"{total} = {total} * fade + sum(weights, axis = 1); {out} *= fade[:, None]; {top} = best")
            values = values if latent else self.operand(narrow, shape[1], keys, 3, 0, True)
            self.emit(f"{out} += (weights as {narrow}) @ {values}")
        return f"({out} + {total}[:, None])"

    def reduction_loop(self, elem, shape, limit, depth):
        room = exact(elem, limit)
        name = self.variable(elem, shape, share(room, 2), depth - 1)
        most = min(MAX_WORK // self.work(shape), share(room, 2))
        loops, terms = self.summing_loops(shape, most, {"free": 5, "fixed": 2, "range": 2})
        how = "sum" if self.only_sums else self.pick(["sum", "sum", "max", "min"])
        at = self.pick([len(shape), self.between(0, len(shape))])
        with self.nest(loops):
            tiled = loops[-1].kind == "tiles"
            wide = inserted(shape, at, loops[-1]) if tiled else shape
            text = self.value(elem, wide, share(room, 2 * terms) if how == "sum" else limit, depth)
            text = f"{how}({text}, axis = {at})" if tiled else text
            widens = tiled and is_int(elem) and EXACT[elem] < 2**31
            self.emit(
                f"{name} += {text}{f' as {elem}' * widens}" if how == "sum" else f"{name} = {how}({name}, {text})"
            )
        return name

    def recurrence(self, elem, shape, limit, depth):
        names = [self.variable(elem, shape, limit, depth - 1) for _ in range(self.between(1, 2))]
        with self.nest([self.new_loop(shape, {"range": 3, "fixed": 1}, min(MAX_WORK // self.work(shape), 64))]):
            before = [self.bind(name, elem, shape, limit) for name in names]
            for name, other in zip(names, reversed(before), strict=True):
                new = self.value(elem, shape, limit, depth)
                self.emit(f"{name} = where({self.spread('bool', shape, ANY, 1)}, {other}, {new})")
        return names[0]

    def branch(self, elem, shape, limit, depth):
        name = self.variable(elem, shape, limit, depth - 1)
        for head in [f"if {self.value('bool', (), ANY, 1)}", "else"][: self.between(1, 2)]:
            with self.block(head):
                self.emit(f"{name} = {self.value(elem, shape, limit, depth)}")
        return name
