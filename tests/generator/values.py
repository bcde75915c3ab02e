"""Expressions. `value(elem, shape, limit, depth)` writes one of that type whose elements are integers no greater in
magnitude than `limit`, and each op divides its limit among its operands. So no sum or product ever rounds, whatever
its order, and the compiled kernel must match the evaluator exactly. With the limit ANY, only ops that cannot differ
see fractions, and integers may wrap.

No value depends on a tile size that the schedule picks: such an axis is reduced only by loops.py, over all its tiles.
"""

import math

from .choices import part
from .program import (
    ANY,
    ARITHMETIC,
    EXACT,
    FLOATS,
    INTS,
    MAX_TENSORS,
    SIGNED,
    STORAGE,
    UNSIGNED,
    Program,
    constant,
    has_sign,
    is_int,
    lengths,
)

FUNCTIONS = {
    "exp({})": math.exp,
    "exp2({})": lambda x: 2**x,
    "log({})": math.log,
    "log2({})": math.log2,
    "sqrt({})": math.sqrt,
    "rsqrt({})": lambda x: x**-0.5,
    "tanh({})": math.tanh,
    "sigmoid({})": lambda x: 1 / (1 + math.exp(-x)),
    "erf({})": math.erf,
    "sin({})": math.sin,
    "cos({})": math.cos,
    "(3 / {})": lambda x: 3 / x,
    "({} / 0.375)": lambda x: x / 0.375,
}


def inserted(shape, at, axis):
    return (*shape[:at], axis, *shape[at:])


def replaced(shape, at, count, *axes):
    return (*shape[:at], *axes, *shape[at + count :])


def subscript(text, rank, at, index):
    return f"{text}[{', '.join(index if i == at else ':' for i in range(rank))}]"


def exact(elem, limit):
    """The limit within which arithmetic on this type is exact."""
    return limit if is_int(elem) and limit == ANY else min(limit, EXACT[elem] - 1)


def share(limit, parts):
    return limit if limit == ANY else limit // parts


def root(limit):
    return limit if limit == ANY else math.isqrt(limit)


class Values(Program):
    @part
    def value(self, elem, shape, limit, depth):
        if elem == "bool" or (is_int(elem) and limit >= EXACT[elem]):
            limit = ANY
        known = [
            name for scope in self.scopes for name, *t, most in scope.values if t == [elem, shape] and most <= limit
        ]
        if known and self.chance(0.4):
            return self.pick(known)
        forms = self.forms(elem, shape, limit) if depth > 0 else {self.leaf: 1}
        text = self.weighted(forms)(elem, shape, limit, depth - 1)
        return self.bind(text, elem, shape, limit) if len(text) > 70 or self.chance(0.15) else text

    def forms(self, elem, shape, limit):
        """The ways to write such a value, and their weights."""
        forms = {self.leaf: 2, self.cast: 3, self.select: 1, self.transpose: len(shape) == 2}
        if elem in STORAGE:
            return {**forms, self.leaf: 6}
        room = exact(elem, limit)
        grows = len(shape) < 4 and self.tile_room(shape) >= 4
        sums = elem in FLOATS or EXACT[elem] >= 2**31
        constants = any(axis.kind == "const" for axis in shape)
        return {
            **forms,
            self.logic: 8 * (elem == "bool"),
            self.arithmetic: 7 * (elem != "bool" and room >= 4),
            self.wrapped: 1.5 * (elem != "bool"),
            self.bits: 5 * (is_int(elem) and limit == ANY),
            self.function: 1.5 * (elem in FLOATS and room >= 64),
            self.extremum: 2 * (grows and elem != "bool"),
            self.total: 2.5 * (grows and sums and room >= 8),
            self.position: 3 * (grows and elem == "i64" and room >= 8),
            self.scan: 1.5 * (sums and any(not axis.free and axis.size <= room for axis in shape)),
            self.extract: 0.7 * grows,
            self.slice: 0.8 * constants,
            self.reshape: 1.5 * constants,
        }

    def literal(self, elem, limit):
        most = int(min(limit, EXACT[elem] - 1, 9))
        return self.between(1, max(most, 1)) * (-1 if has_sign(elem) and self.chance(0.3) else 1)

    @part
    def spread(self, elem, shape, limit, depth):
        """A value that broadcasts to `shape`."""
        if elem in FLOATS + INTS and self.chance(0.2):
            return f"({self.literal(elem, limit)})"
        kept = [not self.chance(0.5) for _ in shape] if self.chance(0.5) else [True] * len(shape)
        text = self.value(elem, tuple(axis for axis, keep in zip(shape, kept, strict=True) if keep), limit, depth)
        if kept == sorted(kept) and (all(kept) or not any(kept) or self.chance(0.5)):
            return text
        return f"{text}[{', '.join(':' if keep else 'None' for keep in kept)}]"

    # Leaves.

    def leaf(self, elem, shape, limit, depth):
        if elem in ARITHMETIC and (self.chance(0.15) or (not shape and self.chance(0.6))):
            return self.made(elem, shape, limit)
        if elem == "ue8m0" and limit != ANY:  # its zero bits are no integer
            return f"(({self.value('u8', shape, 1, -1)} + 1) as ue8m0)"
        return self.load(elem, shape, limit, depth)

    def made(self, elem, shape, limit):
        """From indices, dimensions and constants alone."""
        if not shape and self.chance(0.3) and len(self.parameters) < MAX_TENSORS:
            return self.new_parameter(elem, [], limit).name
        if shape and elem != "bool" and self.chance(0.3):
            return f"full({elem}, {self.literal(elem, limit)}{lengths(shape)})"
        terms = [self.scalar_index()]
        for at, axis in enumerate(shape):
            index = f"arange({axis.text})" if axis.kind == "const" else axis.text
            terms.append(f"{index}[{', '.join(':' if i == at else 'None' for i in range(len(shape)))}] * {at + 1}")
        if elem == "bool" and len(shape) > 1 and self.chance(0.6):
            first, second = (term.partition(" * ")[0] for term in self.shuffled(terms[1:])[:2])
            if len(shape) == 2:
                return f"({first}{self.pick(['', ' + 16', ' - 3'])} {self.pick(['>=', '<', '<=', '>'])} {second})"
        if elem == "bool":
            return f"({' + '.join(terms[1:] or terms)} {self.pick(['>=', '<', '=='])} {self.scalar_index()})"
        modulus = "" if limit == ANY else f" % {min(limit, 100) + 1}"
        return f"((({' + '.join(terms)}){modulus}) as {elem})"

    def scalar_index(self):
        """A run-time i64 that the schedule does not change."""
        options = [loop.text for loop in self.loops if loop.kind == "range"] * 4 + [loop.dim for loop in self.loops]
        for loop in self.loops:
            if loop.kind == "tiles" and not loop.free:
                options += [f"{loop.text}.{name}" for name in ("start", "end", "len", "id")]
        return self.pick(options or ["N"])

    @part
    def index(self, axis, depth):
        """Indices that give this axis, each with a length for the tensor's axis that they mostly stay within."""
        if axis.kind == "const":
            start = self.pick(
                [str(self.between(0, 9)), self.scalar_index(), f"{self.scalar_index()} % 3 * {axis.size}"]
            )
            index, dim = f"arange({axis.text})", axis.text
            plain = {((":", dim),): 12, ((f"{start}:{start} + {axis.size}", str(3 * axis.size + 8)),): 4}
        else:
            index, dim = axis.text, axis.dim
            plain = {((index, dim),): 16}
        step = self.pick([2, 3, 4, 16, 32])
        forms = {
            **{form: weight / self.oddity for form, weight in plain.items()},
            ((f"{index} + {self.pick([1, -1, -3, 8, 16, self.scalar_index()])}", dim),): 2,
            ((f"{index} + {dim}", f"2 * {dim}"),): 0.7,
            ((f"{index} // {step}", f"cdiv({dim}, {step})"),): 1.5,
            ((f"{index} % {step}", str(step)),): 0.5,
            ((f"{index} * 2 + 1", f"2 * {dim}"),): 0.5,
            ((f"{dim} - 1 - {index}", dim),): 0.5,
            ((f"{index} // {step}", f"cdiv({dim}, {step})"), (f"{index} % {step}", str(step))): 0.7
            * (axis.kind != "const"),
            None: 2 * (depth >= 0),
        }
        reach = max(axis.extent or axis.size, 2)
        return self.weighted(forms) or ((self.value(self.pick_elem(INTS), (axis,), reach, min(depth, 1) - 1), dim),)

    @part
    def extra_index(self, depth):
        ranges = [loop for loop in self.loops if loop.kind == "range"]
        if ranges and self.chance(0.7):
            loop = self.pick(ranges)
            return loop.text, loop.dim
        if depth >= 0 and self.chance(0.3):
            return self.value(self.pick_elem(INTS), (), 2, -1), "3"
        return self.pick(["1", f"{self.scalar_index()} % 2"]), "2"

    def load(self, elem, shape, limit, depth):
        spare = MAX_TENSORS - len(self.parameters)
        if shape and all(axis.kind == "const" for axis in shape[1:]) and depth >= 0 and self.odd(0.04):
            indices = [(self.value(self.pick_elem(INTS), shape, 40, depth - 1), "37")]
        else:
            indices = [index for axis in shape for index in self.index(axis, depth if spare > 8 else -1)]
        while len(indices) < 6 and (not indices or self.chance(0.25)):
            indices.insert(self.pick([0, 0, self.between(0, len(indices))]), self.extra_index(depth))
        texts, dims = [text for text, _ in indices], [dim for _, dim in indices]
        same = [p for p in self.parameters if (p.elem, p.dims, p.access) == (elem, dims, "") and p.limit <= limit]
        if same and self.chance(0.3):
            return f"{self.pick(same).name}[{', '.join(texts)}]"
        if spare <= 0:
            return self.made(elem, shape, limit) if elem in ARITHMETIC else f"({self.made('u8', shape, 2)} as {elem})"
        return f"{self.new_parameter(elem, dims, limit).name}[{', '.join(texts)}]"

    # Elementwise.

    def cast(self, elem, shape, limit, depth):
        sources = [source for source in ARITHMETIC + STORAGE if source != elem]
        if limit != ANY:
            # Negative integers would wrap, a ue8m0 is never 0, and rounding may double a value.
            wraps = is_int(elem) and not has_sign(elem)
            sources = [source for source in sources if not (wraps and is_int(source) and has_sign(source))]
            if elem == "ue8m0":
                return self.leaf(elem, shape, limit, depth)
            sources = [source for source in sources if source != "ue8m0" or limit >= 2]
            limit = limit if limit <= EXACT[elem] else min(limit // 2, 60000)
        return f"({self.value(self.pick_elem(sources), shape, limit, depth)} as {elem})"

    def select(self, elem, shape, limit, depth):
        condition = self.spread("bool", shape, ANY, depth - 1)
        sides = [self.value(elem, shape, limit, depth), self.spread(elem, shape, limit, depth - 1)]
        return f"where({condition}, {', '.join(self.shuffled(sides))})"

    def binary(self, template, elem, shape, limits, depth):
        family = SIGNED if elem in SIGNED else UNSIGNED
        narrower = [other for other in family if EXACT[other] < EXACT[elem]] if is_int(elem) else []
        second = self.pick(narrower) if narrower and self.chance(0.1) else elem
        sides = [self.value(elem, shape, limits, depth), self.spread(second, shape, limits, depth - self.chance(0.6))]
        sides = self.shuffled(sides)
        if not self.chance(0.1):
            return template.format(*sides)
        name = self.fresh("helper")
        if self.chance(0.5):
            self.declarations.append(f"fn {name}(a, b) {{ return {template.format('a', 'b')} }}")
            return f"{name}({', '.join(sides)})"
        self.declarations.append(f"fn {name}(a, b) {{\n  let c = {template.format('a', 'b')}\n  return b, c\n}}")
        results = [self.fresh("t"), self.fresh("t")]
        self.emit(f"let {', '.join(results)} = {name}({', '.join(sides)})")
        return results[1]

    def arithmetic(self, elem, shape, limit, depth):
        room = exact(elem, limit)
        signed = has_sign(elem) or room == ANY
        binary = {"({} + {})": share(room, 2), "({} * {})": root(room), "min({}, {})": limit, "max({}, {})": limit}
        unary = {"abs({})": limit}
        if signed:
            binary["({} - {})"] = share(room, 2)
        if has_sign(elem):
            unary["(-{})"] = limit
        if is_int(elem):
            binary |= dict.fromkeys(["({} // {})", "({} % {})", "cdiv({}, {})"], limit)
        else:
            unary |= {"floor({} * 0.25)": room, "round({} * 0.5)": room, "round({})": limit}
            binary |= dict.fromkeys(["({} // {})", "({} % {})"], room)
        if self.chance(0.2):
            template = self.pick(unary)
            return template.format(self.value(elem, shape, unary[template], depth))
        template = self.pick(binary, [4 if template[4] in "+-*" else 1 for template in binary])
        return self.binary(template, elem, shape, binary[template], depth)

    def wrapped(self, elem, shape, limit, depth):
        """Folds a value of any size into the limit, which lets a deep expression start afresh."""
        source = self.pick_elem(["f32", "i32", "i64", "f64", "u32"])
        text = self.value(source, shape, ANY, depth)
        text = text if is_int(source) else f"({text} as i32)"
        return f"(({text} % {min(exact(elem, limit), self.pick([6, 15, 100])) + 1}) as {elem})"

    def bits(self, elem, shape, limit, depth):
        form = self.weighted({"&": 1, "|": 1, "^": 1, "<<": 1.5, ">>": 1.5, "~": 0.5, "bitcast": 1.5})
        if form == "~":
            return f"(~{self.value(elem, shape, ANY, depth)})"
        if form == "bitcast":  # only of loaded floats, since the sign of a computed zero is open
            floats = {"8": ["fp8e4m3", "fp8e5m2", "ue8m0"], "16": ["f16", "bf16"], "32": ["f32"], "64": ["f64"]}[
                elem[1:]
            ]
            if self.chance(0.5):
                return f"bitcast({self.load(self.pick(floats), shape, ANY, depth)}, {elem})"
            return f"bitcast({self.value(('u' if has_sign(elem) else 'i') + elem[1:], shape, ANY, depth)}, {elem})"
        if form in ("<<", ">>"):
            count = self.value(elem, shape, 70, depth - 1) if self.chance(0.6) else self.between(0, 40)
            return f"({self.value(elem, shape, ANY, depth)} {form} {count})"
        return self.binary(f"({{}} {form} {{}})", elem, shape, ANY, depth)

    def logic(self, elem, shape, limit, depth):
        form = self.weighted({"compare": 6, "and": 1, "or": 1, "not": 0.7, "isnan": 0.4})
        if form == "not":
            return f"(not {self.value(elem, shape, ANY, depth)})"
        if form == "isnan":
            return f"isnan(sqrt({self.value(self.pick_elem(FLOATS), shape, 100, depth)}))"
        if form != "compare":
            return self.binary(f"({{}} {form} {{}})", elem, shape, ANY, depth)
        template = f"({{}} {self.pick(['<', '<=', '>', '>=', '==', '!='])} {{}})"
        return self.binary(template, self.pick_elem(FLOATS + INTS), shape, self.pick([3, 100, ANY]), depth)

    def function(self, elem, shape, limit, depth):
        """An inexact function of one of four numbers, floored where every result is far from a step."""
        template = self.pick(FUNCTIONS)
        results = [FUNCTIONS[template](x / 2 + 0.25) * 4 for x in range(4)]
        offset = max(range(32), key=lambda i: min(abs((y + i / 32 + 0.5) % 1 - 0.5) / (abs(y) + 1) for y in results))
        # The argument is so small that 16-bit results round as the exact ones do, or by far less than the margin.
        argument = f"(abs({self.value(elem, shape, 3, depth)}) * 0.5 + 0.25)"
        return f"(floor(({template.format(argument)} as f32) * 4 + {offset / 32}) as {elem})"

    # Along an axis, and shapes.

    def widened(self, shape, most):
        """`shape` with one more axis, which is no longer than `most` and is not the schedule's; and where that is."""
        fixed = [loop for loop in self.loops if loop.kind == "tiles" and not loop.free and loop not in shape]
        fixed = [loop for loop in fixed if loop.size <= min(most, self.tile_room(shape))]
        axis = self.pick(fixed) if fixed and self.chance(0.6) else self.new_constant_axis(shape, most)
        at = self.pick([len(shape), self.between(0, len(shape))])
        return inserted(shape, at, axis), at

    def extremum(self, elem, shape, limit, depth):
        wide, at = self.widened(shape, ANY)
        name, text = self.pick(["max", "min"]), self.value(elem, wide, limit, depth)
        if elem not in FLOATS or not self.chance(0.2):
            return f"{name}({text}, axis = {at})"
        masked = f"where({self.spread('bool', wide, ANY, depth - 1)}, {text}, {'-inf' if name == 'max' else 'inf'})"
        return f"{name}({name}({masked}, axis = {at}), {'-1' if name == 'max' else '1'})"

    def summand(self, elem):
        return self.pick(["i32", "i32", "bool", "i8", "u8", "i16", "u16"]) if elem == "i32" else elem

    def total(self, elem, shape, limit, depth):
        room = exact(elem, limit)
        wide, at = self.widened(shape, room)
        return f"sum({self.value(self.summand(elem), wide, share(room, wide[at].size), depth)}, axis = {at})"

    def position(self, elem, shape, limit, depth):
        wide, at = self.widened(shape, limit)
        text = self.value(self.pick_elem(FLOATS + INTS), wide, self.pick([3, ANY]), depth)
        return f"{self.pick(['argmax', 'argmin'])}({text}, axis = {at})"

    def scan(self, elem, shape, limit, depth):
        room = exact(elem, limit)
        at = self.pick([at for at, axis in enumerate(shape) if not axis.free and axis.size <= room])
        return f"cumsum({self.value(self.summand(elem), shape, share(room, shape[at].size), depth)}, axis = {at})"

    def transpose(self, elem, shape, limit, depth):
        return f"{self.value(elem, shape[::-1], limit, depth)}.T"

    def extract(self, elem, shape, limit, depth):
        at, axis = self.between(0, len(shape)), self.new_constant_axis(shape)
        index = self.pick([str(self.between(0, axis.size - 1)), f"{self.scalar_index()} % {axis.size + 1}"])
        return subscript(self.value(elem, inserted(shape, at, axis), limit, depth), len(shape) + 1, at, index)

    def constant_place(self, shape):
        return self.pick([at for at, axis in enumerate(shape) if axis.kind == "const"])

    def slice(self, elem, shape, limit, depth):
        at = self.constant_place(shape)
        size = shape[at].size
        whole = size + self.pick([1, 3, 8, *[size] * 3 * (self.tile_room(shape) >= 2)])
        start = self.pick([0, whole - size, self.between(0, whole - size)])
        text = self.value(elem, replaced(shape, at, 1, constant(whole)), limit, depth)
        return subscript(text, len(shape), at, f"{start}:{start + size}")

    def reshape(self, elem, shape, limit, depth):
        at = self.constant_place(shape)
        count = 2 if at + 1 < len(shape) and shape[at + 1].kind == "const" else 1
        size = math.prod(axis.size for axis in shape[at : at + count])
        factor = self.pick([factor for factor in range(1, min(size, 64) + 1) if size % factor == 0])
        splits = (count == 1 and len(shape) < 4) or (count == 2 and self.chance(0.4))
        axes = [constant(size // factor), constant(factor)] if splits else [constant(size)]
        return f"reshape({self.value(elem, replaced(shape, at, count, *axes), limit, depth)}{lengths(shape)})"
