"""Whole kernels: `parallel` clauses, stores that cannot race, and the options of `tilec check`."""

import math
import re
from dataclasses import dataclass

from .choices import part
from .program import ANY, ARITHMETIC, EXACT, FLOATS, INTS, MAX_WORK, STORAGE, is_int
from .schedules import Schedules
from .values import exact, inserted

ARCHS = {"sm_80": 2, "sm_75": 1.5, "sm_89": 1, "sm_86": 0.5, "sm_100a": 3, "sm_120a": 1.5}


@dataclass
class Case:
    source: str
    arguments: list  # of `tilec check`, after the file
    pins: list  # more arguments, which the compiler may refuse
    schedule: str  # likewise more source
    parts: dict  # as in Choices


class Kernel(Schedules):
    def __init__(self, seed, edits):
        super().__init__(seed, edits)
        self.implied = []  # loops whose index another loop's determines

    # Stores.

    def stored_shape(self):
        """Has every tile variable that the schedule sizes, so that each index is stored once whatever the size."""
        shape = tuple(loop for loop in self.loops if loop.kind == "tiles" and (loop.free or not self.odd(0.3)))
        shape = tuple(self.shuffled(shape)) if self.chance(0.2) else shape
        odds = [0.6, 1, 0, 0] if self.tame else [0.6, 0.65, 0.12, 0.1]
        while len(shape) < 4 and self.tile_room(shape) >= 4 and self.chance(odds[len(shape)]):
            shape = inserted(shape, self.pick([len(shape), self.between(0, len(shape))]), self.new_constant_axis(shape))
        return shape

    @part
    def distinct_index(self, axis):
        """An index that repeats no position, and the length of the tensor's axis."""
        index, dim = (f"arange({axis.text})", axis.text) if axis.kind == "const" else (axis.text, axis.dim)
        count = axis.size if axis.kind == "const" else axis.extent
        factor = next(factor for factor in (7, 11, 13) if math.gcd(factor, count or 1) == 1)
        forms = {
            (":" if axis.kind == "const" else index, dim): 14 / self.oddity,
            (f"{index} + {self.pick([1, -2, 8, 16])}", dim): 1.5,
            (f"{index} + {dim}", f"2 * {dim} + 3"): 0.5,
            (f"{index} * 2", f"2 * {dim}"): 0.5,
            (f"{dim} - 1 - {index}", dim): 0.5,
            (f"({index} * {factor} + 3) % {dim}", dim): 1,
            (f"3:{3 + count}", str(count + 5)): axis.kind == "const",
        }
        return self.weighted(forms)

    def destination(self, shape):
        """Indices and lengths that give each iteration elements of its own."""
        indices = [self.distinct_index(axis) for axis in shape]
        for loop in reversed(self.loops):
            overwrites = loop not in self.scopes[1].loops and self.chance(0.2)
            if loop in shape or overwrites or (loop in self.implied and any(a in shape for a in self.implied[1:])):
                continue
            index = loop.text if loop.kind == "range" else f"{loop.text}.start"
            indices.insert(self.pick([0, 0, 0, len(indices)]), (index, loop.dim))
        indices = indices or [("0", "1")]
        return ", ".join(index for index, _ in indices), [dim for _, dim in indices]

    def store(self, depth):
        shape = self.stored_shape()
        index, dims = self.destination(shape)
        elem = self.pick_elem(ARITHMETIC + STORAGE)
        if len(shape) == 2 and not self.odd(0.5):
            wide = self.pick(["f32"] * 8 + ["i32", "i32", "f16", "f64"])
            text = self.product_value(wide, shape, depth)
            text = text if wide == elem else f"{text} as {elem}"
        else:
            text = self.pick([self.value] * 9 + [self.spread])(elem, shape, ANY, depth)
        self.emit(f"{self.new_parameter(elem, dims, ANY, 'out').name}[{index}] = {text}")

    @part
    def product_value(self, elem, shape, depth):
        """As most real kernels have it: a product, and perhaps an epilogue."""
        limit = EXACT[elem] // 8 if elem != "f16" else 2040
        text = self.weighted({self.product_loop: 6, self.product: 1.5, self.attention: 2 * (elem == "f32")})(
            elem, shape, limit, depth - 1
        )
        return text if elem == "f16" else self.epilogue(text, elem, shape, depth)

    @part
    def epilogue(self, text, elem, shape, depth):
        """At most eight times as large as `text`."""
        axes = [at for at, axis in enumerate(shape) if not axis.free]
        if axes and self.chance(0.2):
            name, at = self.bind(text, elem, shape, ANY), self.pick(axes)
            return f"({name} - max({name}, axis = {at})[{'None, :' if at == 0 else ':, None'}])"
        if not self.chance(0.5):
            return text
        return f"({text} {self.pick('+*')} {self.spread(elem, shape, 7, depth - 1)})"

    def update(self, depth):
        """Stores to, adds to and reads the same elements in turn, where other threads may have been before."""
        shape, elem = self.stored_shape(), self.pick_elem(FLOATS + INTS)
        index, dims = self.destination(shape)
        steps = self.between(1, 4)
        repeats = steps * math.prod(max(loop.extent, 1) for loop in self.loops if loop not in shape)
        limit = ANY if is_int(elem) else exact(elem, ANY) // (repeats + 1)
        name = self.new_parameter(elem, dims, limit or 1, "inout").name
        last = shape[-1].text if index.endswith(":") else None
        places = [f"{name}[{index}]"] + [f"{name}[{index[:-1]}{last} - 1 - arange({last})]"] * bool(last)
        for _ in range(steps):
            self.touch(places, elem, shape, limit, depth - (steps > 1))

    @part
    def touch(self, places, elem, shape, limit, depth):
        place, atomic = self.pick(places), elem in FLOATS or EXACT[elem] >= 2**31
        adds = {"{} += {}": 3, "atomic_add({}, {})": atomic} if limit else {}
        form = self.weighted({**adds, "{} = {}": 2, "read": 2, "move": len(places) - 1})
        if form == "read":
            self.copy_out(place, elem, shape)
        elif form == "move":
            self.emit(" = ".join(self.shuffled(places)))
        elif len(shape) == 2 and elem == "f32" and limit >= 2**16 and self.chance(0.5):
            self.emit(form.format(place, self.product_loop(elem, shape, limit, depth)))
        else:
            self.emit(form.format(place, self.value(elem, shape, limit or 1, depth)))

    def copy_out(self, text, elem, shape):
        index, dims = self.destination(shape)
        self.emit(f"{self.new_parameter(elem, dims, ANY, 'out').name}[{index}] = {text}")

    def atomic(self, depth):
        shape, elem = self.stored_shape(), self.pick_elem([*FLOATS, "i32", "u32", "i64", "u64"])
        collides = (is_int(elem) or self.work(shape) < EXACT[elem] // 2) and self.chance(0.7)
        if collides:
            index = ", ".join(self.value(self.pick_elem(INTS), (axis,), 9, 1) for axis in shape) or "0"
            dims, repeats = ["8"] * max(len(shape), 1), self.work(shape)
        else:
            index, dims = self.destination(shape)
            repeats = math.prod(max(loop.extent, 1) for loop in self.loops if loop not in shape)
        limit = ANY if is_int(elem) else exact(elem, ANY) // (repeats + 1)
        if not limit:
            return self.store(depth)
        name = self.new_parameter(elem, dims, limit, "inout").name
        text = f"atomic_add({name}[{index}], {self.value(elem, shape, limit, depth)})"
        if collides or self.chance(0.5):
            return self.emit(text)
        old = self.fresh("old")
        self.emit(f"let {old} = {text}")
        return self.copy_out(old, elem, shape)

    def guarded(self, depth):
        for head in [f"if {self.value('bool', (), ANY, 2)}", "else"][: self.between(1, 2)]:
            with self.block(head):
                self.statement(depth)

    def looped(self, depth):
        tiles = [loop for loop in self.loops if loop.kind == "tiles"]
        kinds = {"range": 2, "free": 3 * (len(tiles) < 2), "fixed": len(tiles) < 3}
        with self.nest([self.new_loop(tiles, kinds, MAX_WORK // 4 // self.work(()))]):
            self.statement(depth)

    @part
    def statement(self, depth):
        nests = len(self.scopes) < 4 and len(self.loops) < 4
        forms = {self.store: 12, self.update: 3, self.atomic: 2, self.guarded: nests, self.looped: 2 * nests}
        self.weighted(forms)(depth)

    @part
    def optional_statement(self, depth):
        if self.odd(0.4):
            self.statement(depth)

    @part
    def focused_statement(self, depth):
        """Opens the body with the loop that the focus needs, and stores its result or adds it to a tensor."""
        shape = tuple(loop for loop in self.loops if loop.kind == "tiles")
        shape = self.shuffled(shape if shape[1:] else (*shape, self.new_constant_axis(shape)))
        shape, elem = tuple(shape), "f32" if self.focus == "overlap" else self.pick(["f32"] * 5 + ["i32"])
        sums = {self.product_loop: 5 * (self.focus != "overlap"), self.reduction_loop: self.focus == "split"}
        form = self.weighted({**sums, self.attention: 2 * (elem == "f32" and self.focus != "split")})
        self.only_sums = self.focus == "split"
        text = self.epilogue(form(elem, shape, 2**18, depth - 1), elem, shape, depth)
        self.only_sums = False
        index, dims = self.destination(shape)
        store = self.pick(["{} = {}"] * 4 + ["{} += {}", "atomic_add({}, {})"])
        name = self.new_parameter(elem, dims, 9, "out" if store == "{} = {}" else "inout").name
        self.emit(store.format(f"{name}[{index}]", text))

    # The kernel.

    @part
    def clause(self, kinds):
        """Adds to the innermost scope, which is that of `parallel`."""
        scope, shape = self.scopes[-1], [loop for loop in self.loops if loop.kind == "tiles"]
        loop = self.new_loop(shape, kinds, min(MAX_WORK // 3 // self.work(()), 300))
        groups = [group for group in scope.loops if group.kind == "range"]
        bounds = None
        if groups and loop.kind == "tiles" and not self.implied and self.chance(0.5):
            group = self.pick(groups)
            offsets = self.new_parameter(
                self.pick(["i32", "i64"]), [f"{group.dim} + 1"], ANY, values=f"splits:{loop.extent}"
            )
            offsets.limit = loop.extent
            bounds = f"{offsets.name}[{group.text}], {offsets.name}[{group.text} + 1]"
            self.implied = [group, loop]
        text = self.iterator(loop, bounds)
        scope.loops.append(loop)
        return text

    def body(self):
        tiles, grouped = self.pick([1, 2, 0, 3], [8, 9 / self.oddity**0.5, self.oddity, self.oddity]), self.chance(0.3)
        tiles = self.pick([2, 2, 1]) if self.focus else tiles
        kinds = [{"free": 4, "fixed": 1}] * tiles + [{"range": 1}] * (grouped or not tiles)
        kinds = self.shuffled(kinds) if self.chance(0.2) else kinds[::-1]
        depth = self.pick([1, 2, 3, 4], [3, 4, 3, 1])
        with self.block("parallel"):
            head = len(self.lines) - 1
            clauses = [self.clause(kind) for kind in kinds]
            self.lines[head] = f"  parallel {', '.join(clauses)} {{"
            self.clauses = self.loops
            if self.focus:
                self.focused_statement(min(depth, 3))
            else:
                self.optional_statement(depth)
                self.statement(depth)
            self.optional_statement(depth - 1)

    @part
    def placement(self, parameter):
        name, rank = parameter.name, len(parameter.dims)
        if not rank or parameter.interleaved or not self.chance(0.3):
            return []
        nibbles = parameter.elem in ("i4", "u4", "fp4e2m1")
        form = self.weighted({"--layout": 3 * (rank > 1), "--pad": 2, "--offset": 2, "--strides": 1.5 * (not nibbles)})
        if form == "--layout":
            return [form, f"{name}={','.join(map(str, self.shuffled(range(rank))))}"]
        if form != "--strides":
            return [form, f"{name}={self.pick([1, 2, 3, 4, 8, 16])}"]
        strides, step = [0] * rank, self.pick([1, 1, 2, 3])
        for axis in self.shuffled(range(rank)):
            strides[axis] = step * self.pick(
                [1, 1, -1] + [0] * (not parameter.access and "splits" not in parameter.values)
            )
            step *= max(eval(parameter.dims[axis], {"cdiv": lambda a, b: -(-a // b)}, self.dims | self.constants), 1)
        return [form, f"{name}={','.join(map(str, strides))}"]

    @part
    def machine(self):
        return [
            "--arch",
            self.weighted({**ARCHS, "sm_90a": 4 + 8 * self.tame}),
            "--sms",
            str(self.pick([4, 1, 2, 3, 7])),
            "--seed",
            str(self.between(0, 99)),
        ]

    @part
    def placements(self):
        return [word for parameter in self.parameters for word in self.placement(parameter)] if self.odd(0.7) else []

    @part
    def conditions(self):
        """A `where` clause that holds, from which the compiler may learn multiples."""
        names = self.shuffled(self.dims)[: self.pick([0, 0, 0, 1, 2])]
        forms = ["{0} % {2} == {3}", "{0} % {2} == {3}", "{0} <= {1}", "{0} >= {1}", "{0} != {1} + 1"]
        moduli = [self.pick([2, 3, 8, 16]) for _ in names]
        holds = [
            self.pick(forms).format(name, self.dims[name], modulus, self.dims[name] % modulus)
            for name, modulus in zip(names, moduli, strict=True)
        ]
        return f" where {', '.join(holds)}" if holds else ""

    @part
    def generics(self, text):
        """The kernel's head and text, perhaps with one of its types as a parameter; and the options that set them."""
        values = {name: value for name, value in self.constants.items() if name[0] == "P"}
        if self.parameters and self.chance(0.2):
            values["T"] = self.pick(self.parameters).elem
            text = re.sub(rf"\b{values['T']}\b", "T", text)
        defined = [name for name in values if self.chance(0.5)]
        defaults = values | {name: "f32" if name == "T" else 1 for name in defined}
        head = f"<{', '.join(f'{name} = {value}' for name, value in defaults.items())}>" if values else ""
        return head + text, [word for name in defined for word in ("-D", f"{name}={values[name]}")]

    def case(self):
        machine = self.machine()
        self.body()
        shapes = set(re.findall(r"\w+", " ".join(map(str, self.parameters))))
        used = shapes | set(re.findall(r"\w+", " ".join(self.lines)))
        self.dims = {name: value for name, value in self.dims.items() if name in used}
        for name in self.dims:
            if name not in shapes:  # a dimension exists only if a shape names it
                self.new_parameter("u8", [name], 1)
        signature = "".join(f"  {parameter},\n" for parameter in self.parameters)
        text, defines = self.generics("\n".join([f"(\n{signature}){self.conditions()} {{", *self.lines, "}\n"]))
        constants = [f"const {name} = {value - 1} + 1" for name, value in self.constants.items() if name[0] == "C"]
        source = "\n".join([*constants, *self.declarations, f"kernel random{text}"])
        values = [f"{p.name}={p.values}" for p in self.parameters if p.access != "out"]
        dims = [word for name, value in self.dims.items() for word in ("--dim", f"{name}={value}")]
        return Case(
            source, values + dims + defines + machine + self.placements(), *self.schedule(machine[1]), self.parts
        )


def generate(seed, edits=None):
    return Kernel(seed, edits).case()
