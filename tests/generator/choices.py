"""Seeded choices, arranged as a tree so that a failing program can be shrunk and stay well-typed.

Each part of a program draws from its own stream, named by its path in the tree, so editing one part leaves the others
as they were. A muted part always takes the first option, which is the simplest; a hoisted one becomes one of its own
parts.
"""

import functools
import random
from dataclasses import dataclass

MUTED = "muted"


@dataclass
class Part:
    path: tuple
    stream: random.Random | None
    children: int = 0


class Choices:
    def __init__(self, seed, edits=None):
        self.seed = seed
        self.edits = edits or {}  # from a path to MUTED, or to the number of the part that replaces it
        self.parts = {}  # from each path that is not muted to the name of the method that drew from it
        self.stack = [Part((), random.Random(seed))]

    def enter(self, kind):
        parent = self.stack[-1]
        path = (*parent.path, parent.children)
        parent.children += 1
        while isinstance(self.edits.get(path), int):
            path = (*path, self.edits[path])
        live = parent.stream and path not in self.edits
        if live:
            self.parts[path] = kind
        self.stack.append(Part(path, random.Random(f"{self.seed}{path}") if live else None))

    @property
    def muted(self):
        return not self.stack[-1].stream

    def chance(self, probability):
        return not self.muted and self.stack[-1].stream.random() < probability

    def pick(self, options, weights=None):
        options = list(options)
        return options[0] if self.muted else self.stack[-1].stream.choices(options, weights)[0]

    def weighted(self, weights):
        """Picks a key of a dictionary, leaving out those whose weight is 0 or False."""
        weights = {option: weight for option, weight in weights.items() if weight}
        return self.pick(weights, weights.values())

    def between(self, least, most):
        return self.pick(range(least, most + 1))

    def shuffled(self, items):
        items = list(items)
        return items if self.muted else self.stack[-1].stream.sample(items, len(items))


def part(method):
    """Makes each call of a method of Choices a part of its own."""

    @functools.wraps(method)
    def call(self, *args, **options):
        self.enter(method.__name__)
        result = method(self, *args, **options)
        self.stack.pop()
        return result

    return call
