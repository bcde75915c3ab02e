"""Expressions. `value(elem, shape, limit, depth)` writes one of that type whose elements are integers no greater in
magnitude than `limit`, and each op divides its limit among its operands. So no sum or product ever rounds, whatever
its order, and the compiled kernel must match the evaluator exactly. With the limit ANY, only ops that cannot differ
see fractions, and integers may wrap.

No value depends on a tile size that the schedule picks: such an axis is reduced only by loops.py, over all its tiles.
"""

import math

from .choices import part
from .leaves import Leaves
from .program import (
    ANY,
    ARITHMETIC,
    EXACT,
    FLOATS,
    INTS,
    SIGNED,
    STORAGE,
    UNSIGNED,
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


class Values(Leaves):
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
            self.nonfinite: 2 * (elem in FLOATS and limit == ANY),
            self.function: 1.5 * (elem in FLOATS and room >= 64),
            self.extremum: 2 * (grows and elem != "bool"),
            self.total: 2.5 * (grows and sums and room >= 8),
            self.position: 3 * (grows and elem == "i64" and room >= 8),
            self.scan: 1.5 * (sums and any(not axis.free and axis.size <= room for axis in shape)),
            self.extract: 1.2 * grows,
            self.slice: 0.8 * constants,
            self.reshape: 1.5 * constants,
        }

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

    def nonfinite(self, elem, shape, limit, depth):
        special = self.pick(["inf", "-inf", *[f"sqrt(-1 as {elem})"] * 2])
        rarely = f"{self.value('i32', shape, 100, 0)} % 16 == 3"
        return f"where({rarely}, {special}, {self.value(elem, shape, ANY, depth)})"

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
        wide, at = self.widened(shape, ANY)
        index = self.pick([str(self.between(0, wide[at].size - 1)), f"{self.scalar_index()} % {wide[at].size + 2} - 1"])
        return subscript(self.value(elem, wide, limit, depth), len(wide), at, index)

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
