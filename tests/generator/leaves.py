"""Where expressions end: loads with every kind of index, literals, and arithmetic on positions."""

from .choices import part
from .program import ANY, ARITHMETIC, EXACT, INTS, MAX_TENSORS, Program, has_sign, lengths


def positions(shape, at):
    """Counts along one axis of `shape`, and broadcasts along the others."""
    index = f"arange({shape[at].text})" if shape[at].kind == "const" else shape[at].text
    return f"{index}[{', '.join(':' if i == at else 'None' for i in range(len(shape)))}]" if shape[1:] else index


class Leaves(Program):
    def literal(self, elem, limit):
        most = int(min(limit, EXACT[elem] - 1, 9))
        return self.between(1, max(most, 1)) * (-1 if has_sign(elem) and self.chance(0.3) else 1)

    def leaf(self, elem, shape, limit, depth):
        if elem in ARITHMETIC and (self.chance(0.5 if elem == "bool" else 0.2) or (not shape and self.chance(0.6))):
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
        if elem == "bool":
            every = range(len(shape))
            sides = self.shuffled([self.index_math(shape, every[:1], 2), self.index_math(shape, every[1:], 2)])
            return f"({sides[0]} {self.pick(['>=', '<', '<=', '>', '=='])} {sides[1]})"
        modulus = "" if limit == ANY else f" % {min(limit, 100) + 1}"
        return f"(({self.index_math(shape, range(len(shape)), 3)}{modulus}) as {elem})"

    @part
    def index_math(self, shape, axes, depth):
        """An i64 that varies along these axes of `shape`, of the kind whose bounds and runs the compiler tracks."""
        if len(axes) > 1:
            first, rest = self.index_math(shape, axes[:1], depth - 1), self.index_math(shape, axes[1:], depth)
            return f"({first} {self.pick('+-')} {rest})"
        if depth <= 0 or self.chance(0.3):
            return positions(shape, axes[0]) if axes else self.scalar_index()
        inner, number = self.index_math(shape, axes, depth - 1), self.pick([2, 1, 3, 4, 4, 6, 8, 8, 16, 16, 32, 64, -4])
        other = (
            f"({number})" if self.chance(0.7) else self.index_math(shape, axes if self.chance(0.3) else [], depth - 1)
        )
        forms = {
            "({0} + {1})": 4,
            "({0} - {1})": 2,
            "({1} - {0})": 1,
            "({0} * {1})": 3,
            "({0} // {1})": 4,
            "({0} % {1})": 3,
        }
        forms |= {"min({0}, {1})": 1, "max({0}, {1})": 1, "cdiv({0}, {1})": 0.7, "({0} & {1})": 0.5, "({0} >> 2)": 0.3}
        forms |= {
            "where({0} < {1}, {0}, {1} * 2)": 0.7,
            "({0} * 0x4000000000000001 + {1})": 0.2,
            "({0} * 0x10000001)": 0.2,
        }
        return self.weighted(forms).format(inner, other)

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
            ((self.index_math((axis,), [0], 3), dim),): 3,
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
        elif shape[1:] and self.odd(0.04):
            indices = [(self.index_math(shape, range(len(shape)), 2), "320")]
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
