"""The program being written: its types, axes, parameters, scopes and lines."""

import contextlib
import math
from collections import Counter
from dataclasses import dataclass, field

from .choices import Choices, part

ANY = math.inf  # as a limit: any value, fractions included

SIGNED = ["i32", "i64", "i16", "i8"]
UNSIGNED = ["u32", "u64", "u16", "u8"]
INTS = SIGNED + UNSIGNED
FLOATS = ["f32", "bf16", "f16", "f64"]
ARITHMETIC = [*FLOATS, *INTS, "bool"]
STORAGE = ["fp8e4m3", "fp8e5m2", "fp4e2m1", "tf32", "ue4m3", "ue8m0", "i4", "u4"]
# Each type holds every integer up to this, or for integer types no greater magnitude.
EXACT = {
    **{"f32": 2**24, "bf16": 256, "f16": 2048, "f64": 2**53, "tf32": 2048, "bool": 1, "i4": 8, "u4": 15},
    **{"fp8e4m3": 16, "fp8e5m2": 8, "fp4e2m1": 4, "ue4m3": 16, "ue8m0": 2},
    **{name: 2 ** (int(name[1:]) - 1) for name in SIGNED},
    **{name: 2 ** int(name[1:]) - 1 for name in UNSIGNED},
}
# How often each type is picked, where any would do.
POPULARITY = {**dict.fromkeys(ARITHMETIC + STORAGE, 1), "f32": 10, "i32": 4, "bf16": 4, "f16": 3, "i64": 2}

SIZES = [4, 1, 2, 3, 5, 8, 8, 12, 16, 16, 16, 24, 32, 32, 32, 40, 64, 64, 64, 96, 128, 128, 256]
EXTENTS = [5, 0, 1, 2, 7, 16, 16, 31, 33, 48, 64, 64, 65, 80, 96, 100, 128, 131, 144, 200, 256, 272, 300, 515]
MAX_WORK = 120_000  # elements that one op handles over the whole run
MAX_TILE = 8192  # elements, taking 16 for each size that the schedule picks
MAX_TENSORS = 24


def is_int(elem):
    return elem[0] in "iu" and elem[1].isdigit()


def has_sign(elem):
    return elem[0] != "u" and elem != "bool"


@dataclass(frozen=True)
class Axis:
    """A constant length, or a loop's variable."""

    text: str
    size: int  # 0 if the schedule picks it; 1 for a variable over `range`
    kind: str = "const"  # or "tiles" or "range"
    dim: str = ""  # a loop's indices stay below this dimension
    extent: int = 0  # which has this value

    @property
    def free(self):
        return not self.size

    @property
    def terms(self):
        """The most positions that a sum along it adds, over all tiles if they are the schedule's."""
        return max(self.size or self.extent, 1)


def constant(size):
    return Axis(str(size), size)


def lengths(shape):
    return "".join(f", {axis.text}" for axis in shape)


@dataclass
class Parameter:
    name: str
    elem: str
    dims: list
    limit: float
    access: str = ""
    values: str = ""
    interleaved: bool = False

    def __str__(self):
        shape = f"[{', '.join(self.dims)}]" if self.dims else ""
        return f"{self.access} {self.name}: {self.elem}{shape}{' interleaved' * self.interleaved}".strip()


@dataclass
class Scope:
    loops: list = field(default_factory=list)
    values: list = field(default_factory=list)  # (name, elem, shape, limit)


class Program(Choices):
    def __init__(self, seed, edits):
        super().__init__(seed, edits)
        self.counts = Counter()
        self.dims = {"N": 3}  # for where no loop offers a run-time number
        self.parameters = []
        self.declarations = []
        self.lines = []
        self.scopes = [Scope()]
        self.all_loops = []
        self.clauses = []
        self.constants = {}  # named with C if they are declared by `const`, and with P if they are the kernel's <P>
        # A knob that few programs would accept by chance, and for which this one is shaped.
        self.focus = self.weighted({None: 7, "split": 1.5, "overlap": 1, "turns": 0.5})
        self.only_sums = False  # loops are being written for `split`
        # Half the programs are tame: aligned products with plain indices, which is what reaches the fast paths.
        self.oddity = self.pick([1, 1, 1, 0.3, 0.1, 0.1])
        self.tame = self.oddity < 1

    def odd(self, probability):
        return self.chance(probability * self.oddity)

    def pick_size(self, options, most):
        aligned = [size for size in options if size % 16 == 0 and 32 <= size <= most]
        return self.pick(aligned if aligned and not self.odd(1) else [size for size in options if size <= max(most, 4)])

    def fresh(self, stem):
        self.counts[stem] += 1
        return f"{stem}{self.counts[stem] - 1}"

    def emit(self, line):
        self.lines.append("  " * len(self.scopes) + line)

    @contextlib.contextmanager
    def block(self, head, loops=()):
        self.emit(head + " {")
        self.scopes.append(Scope(list(loops)))
        yield
        self.scopes.pop()
        self.emit("}")

    @property
    def loops(self):
        return [loop for scope in self.scopes for loop in scope.loops]

    def bind(self, text, elem, shape, limit):
        name = self.fresh("t")
        self.emit(f"let {name} = {text}")
        self.scopes[-1].values.append((name, elem, shape, limit))
        return name

    def work(self, shape, loops=()):
        extents = [max(loop.extent, 1) for loop in [*self.loops, *loops]]
        return math.prod(extents) * math.prod(axis.size for axis in shape if axis.kind == "const")

    def tile_room(self, shape):
        return MAX_TILE // math.prod(axis.size or 16 for axis in shape)

    def pick_elem(self, options):
        return self.pick(options, [POPULARITY[elem] for elem in options])

    def dimension(self, stem, value):
        name = self.fresh(stem)
        self.dims[name] = value
        return name

    def new_constant_axis(self, shape, most=MAX_TILE):
        """One that may join `shape`."""
        return self.axis_within(min(MAX_WORK // self.work(shape), self.tile_room(shape), most))

    @part
    def axis_within(self, most):
        size = self.pick_size(SIZES, most)
        if self.chance(0.1):
            name = self.fresh(self.pick("CP"))
            self.constants[name] = size
            return Axis(name, size)
        return Axis(self.dimension("D", size), size) if self.chance(0.2) else constant(size)

    @part
    def new_loop(self, shape, kinds, most_extent):
        """A variable that may join `shape`, of a kind weighted as {"free": ..., "fixed": ..., "range": ...}."""
        kind = self.weighted(kinds)
        extent = self.pick_size([2, 0, 1, 1, 2, 3, 3, 4, 5, 7, 9] if kind == "range" else EXTENTS, most_extent)
        size = self.pick_size([size for size in SIZES if size * 40 >= extent], max(self.tile_room(shape), 16))
        if self.tame and not self.loops[1:] and kind != "range" and self.chance(0.3):
            extent = max(extent - self.between(1, 15), 0)
        size = {"free": 0, "fixed": size, "range": 1}[kind]
        tiled = kind != "range"
        name = self.fresh("m" if tiled else "i")
        loop = Axis(name, size, "tiles" if tiled else "range", self.dimension("N", extent), extent)
        self.all_loops.append(loop)
        return loop

    def new_parameter(self, elem, dims, limit, access="", values=""):
        """Its values are integers up to `limit`, or anything for ANY."""
        if limit == ANY and elem != "bool" and not is_int(elem):
            default = "normal:0:4" if has_sign(elem) else "uniform:0.1:8"
        else:
            most = min(limit, EXACT[elem] - (is_int(elem) and has_sign(elem)), self.pick([3, 9, 100, 2**40]))
            default = f"integers:{-most if has_sign(elem) else 0}:{most + 1}"
            limit = most
        parameter = Parameter(self.fresh("y" if access else "x"), elem, dims, limit, access, values or default)
        self.parameters.append(parameter)
        return parameter
