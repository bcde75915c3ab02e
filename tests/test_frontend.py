"""The HIR that the checker emits means what the source says: the evaluator runs it, beside Python and NumPy."""

import random

import numpy as np
import pytest


@pytest.fixture
def evaluate(tilec, tmp_path):
    def run(source, *options, **inputs):
        (tmp_path / "k.tile").write_text(source)
        for name, array in inputs.items():
            np.save(tmp_path / name, array)
        files = [f"{name}={name}.npy" for name in (*inputs, "y")]
        tilec("run", "k.tile", "--device", "eval", *files, *options, cwd=tmp_path)
        return np.load(tmp_path / "y.npy")

    return run


def random_block(rng, scope, depth):
    """The same statements as Tile and as Python. `scope` gives each Tile name the Python name of what it now means."""
    scope, tile, python, declared = dict(scope), [], ["pass"], set()

    def both(template, names):
        return template.format(*names), template.format(*(scope[name] for name in names))

    def nested(header):
        inner_tile, inner_python = random_block(rng, scope, depth - 1)
        python.extend([header + ":", *("  " + line for line in inner_python)])
        return "{\n" + inner_tile + "\n}"

    for _ in range(rng.randint(1, 4)):
        a, b, c = rng.sample(sorted(scope), 3)
        kind = rng.randrange(7 if depth else 4)
        if kind == 0 and a not in declared:
            value, same = both("{} + {}", (a, b))
            declared.add(a)
            scope[a] = f"{a}{depth}"
            tile.append(f"var {a} = {value}")
            python.append(f"{scope[a]} = {same}")
        elif kind < 4:
            line, same = both(
                rng.choice(["{0} = ({1} * 3 + {2} + 1) % 101", "{0} = {1}", "{0}, {1} = {1}, {0}"]), (a, b, c)
            )
            tile.append(line)
            python.append(same)
        elif kind == 4:
            header, same = both("for step in range({} % 4)", (a,))
            tile.append(header + nested(same))
        else:
            header, same = both(rng.choice(["if {} < {}", "if {} % 2 == 0", "if 1 < 0", "if 1 > 0 or {} > 0"]), (a, b))
            tile.append(header + nested(same) + " else " + nested("else"))
    return "\n".join(tile), python


@pytest.mark.parametrize("seed", range(40))
def test_variables_pass_through_loops_branches_and_scopes(evaluate, seed):
    tile, python = random_block(random.Random(seed), {name: name for name in "abcd"}, depth=4)
    x = np.random.default_rng(seed).integers(0, 101, (8, 3))
    source = f"""kernel k(x: i64[N, 3], out y: i64[N, 4]) {{ parallel i in range(N) {{
        var a, b, c = x[i, 0], x[i, 1], x[i, 2]
        var d = a
        for twice in range(2) {{ {tile} }}
        y[i, 0], y[i, 1], y[i, 2], y[i, 3] = a, b, c, d
    }} }}"""
    expected = []
    for row in x.tolist():
        names = dict(zip("abcd", [*row, row[0]], strict=True))
        for _ in range(2):
            exec("\n".join(python), names)
        expected.append([names[name] for name in "abcd"])
    assert evaluate(source, x=x).tolist() == expected, source


@pytest.mark.parametrize(
    ("expression", "reference"),
    [
        ("x[m, m][:, None]", lambda x, p: np.diag(x)[:, None]),
        ("x[m, p[m, :]]", lambda x, p: np.take_along_axis(x, p, 1)),
        ("x[p[m, 0], p[m, :]]", lambda x, p: x[p[:, :1], p]),
        ("x[2:, m].T", lambda x, p: x[2:].T),
        ("x[None, 3, :4]", lambda x, p: x[None, 3, :4]),
        ("x[m, -1:3]", lambda x, p: np.pad(x[:, :3], ((0, 0), (1, 0)))),
        ("reshape(x[m, :], m, 3, 2)[:, 1:, 0]", lambda x, p: x.reshape(6, 3, 2)[:, 1:, 0]),
        ("reshape(x[:, :], 2, 3, 6)[1][2][None, 1:5]", lambda x, p: x.reshape(2, 3, 6)[1][2][None, 1:5]),
        ("sum(x[m, :][:, :, None] * p[m, :][:, None], axis = -2)", lambda x, p: x.sum(1)[:, None] * p),
        ("cumsum(x[m, :] > 17, axis = 1) + sum(x[:, :])", lambda x, p: (x > 17).cumsum(1) + x.sum()),
        ("((x[m, :4] > 17) < (p[m, :] > 2)) as i64", lambda x, p: (x[:, :4] > 17) < (p > 2)),
        ("((x[m, :4] > 17) >= (p[m, :] > 2)) as i64", lambda x, p: (x[:, :4] > 17) >= (p > 2)),
        ("(x[m, :] > 17 and true or false and p[0, 0] > 0) as i64", lambda x, p: x > 17),
        ("where(true, m[:, None], x[m, :])", lambda x, p: np.repeat(np.arange(6)[:, None], 6, 1)),
        ("((x[m, 0:0] as i8) @ (x[0:0, :] as i8)) + sum(x[m, 3:3], 1)[:, None] + 1", lambda x, p: np.ones((6, 6))),
    ],
)
def test_indexing_and_broadcasting_agree_with_numpy(evaluate, expression, reference):
    rng = np.random.default_rng(0)
    x, p = rng.permutation(36).reshape(6, 6), rng.integers(0, 6, (6, 4))
    expected = reference(x, p)
    source = f"""kernel k(x: i64[6, 6], p: i64[6, 4], out y: i64[6, {expected.shape[1]}]) {{
        parallel m in tiles(6, size = 4) {{ y[m, :] = {expression} }}
    }}"""
    np.testing.assert_array_equal(evaluate(source, x=x, p=p), np.broadcast_to(expected, (6, expected.shape[1])))


def test_floats_floor_as_in_python(evaluate):
    source = """kernel k(x: f32[N], out y: f32[N, 4]) { parallel n in tiles(N) {
        y[n, 0], y[n, 1], y[n, 2], y[n, 3] = x[n] // 2, x[n] % -2, x[n] % 0, -7.5 % 2
    } }"""
    x = np.array([-7.5, -0.25, 3, 7.5], np.float32)
    assert evaluate(source, x=x).tolist() == [[value // 2, value % -2, 0, 0.5] for value in x.tolist()]
