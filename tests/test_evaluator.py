"""The evaluator against NumPy, and the races that it must and must not report."""

import numpy as np
import pytest

X = np.random.default_rng(0).integers(-9, 10, (11, 12)).astype(np.float32)
X[3, 5] = X[3, 7] = np.nan
PADDED = np.pad(X, 20)
ROWS = np.arange(11)


def evaluate(tilec, tmp_path, signature, body, *arguments, status=0):
    (tmp_path / "k.tile").write_text(
        f"kernel k({signature}) {{\n  parallel m in tiles(M, size = 4) {{\n{body}\n  }}\n}}\n"
    )
    return tilec("run", "k.tile", "--device", "eval", *arguments, cwd=tmp_path, status=status)


@pytest.mark.parametrize("placement", [[], ["--strides", "x=-2,30", "--layout", "y=col"]], ids=["dense", "strided"])
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x[m - 2, 5:17]", PADDED[18:29, 25:37]),
        ("x[m * 5 % 11, arange(12) // 3]", X[np.ix_(ROWS * 5 % 11, np.arange(12) // 3)]),
        ("x[m, m][:, None]", X[ROWS, ROWS, None]),
        ("cumsum(x[m, :], axis = 1)", X.cumsum(1)),
        ("cumsum(x[m, :], axis = 0)", np.vstack([X[i : i + 4].cumsum(0) for i in (0, 4, 8)])),
        ("x[m, :] - min(x[m, :], axis = 0)", np.vstack([X[i : i + 4] - X[i : i + 4].min(0) for i in (0, 4, 8)])),
        ("(argmax(x[m, :], axis = 1) as f32)[:, None]", X.argmax(1)[:, None]),
        ("argmin(reshape(x[m, :], m, 3, 4), axis = 1) as f32", X.reshape(11, 3, 4).argmin(1)),
        ("sum(reshape(x[m, :].T, 2, 6, m), axis = 1).T", X.reshape(11, 2, 6).sum(2)),
        (
            "reshape(x[m, :], m, 3, 4)[:, m.id + 1, :]",
            PADDED[20 + ROWS[:, None], 24 + ROWS[:, None] // 4 * 4 + range(4)],
        ),
        ("x[m, :][:, 3:8]", X[:, 3:8]),
        ("x[m, :] @ x[0:9, :].T", X @ X[:9].T),
        ("where(x[m, :] > 0, x[m, 0][:, None], x[1, :])", np.where(X > 0, X[:, :1], X[1])),
        ("((x[m, :] as i32) // -4 % 3) as f32", np.nan_to_num(X) // -4 % 3),
    ],
)
def test_against_numpy(tilec, tmp_path, expression, expected, placement):
    np.save(tmp_path / "x.npy", X)
    signature = f"x: f32[M, 12], out y: f32[M, {expected.shape[1]}]"
    evaluate(tilec, tmp_path, signature, f"y[m, :] = {expression}", "x=x.npy", "y=y.npy", *placement)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), expected)


def test_carried_values_swap_at_once(tilec, tmp_path):
    body = "var a = m; var b = m + 1\nfor i in range(5) { let c = a; a = b; b = b + c }\ny[m] = a"
    evaluate(tilec, tmp_path, "out y: i64[M]", body, "--dim", "M=11", "y=y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), 8 * ROWS + 5)


def test_nibbles_and_interleaved_scales(tilec, tmp_path):
    scales = np.random.default_rng(1).integers(0, 16, (131, 7))
    np.save(tmp_path / "s.npy", scales)
    signature, body = "s: ue4m3[M, 7] interleaved, out y: u4[7, M]", "y[:, m] = (s[m, :] as u4).T"
    evaluate(tilec, tmp_path, signature, body, "s=s.npy", "y=y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), scales.T)


@pytest.mark.parametrize(
    ("body", "messages"),
    [
        ("y[m] = 1\ny[m + 1] = 2", ["k.tile:3:", "(m = 4:8) writes y[4], which another iteration writes", "k.tile:4:"]),
        ("let a = y[m + 1]\ny[m] = a", ["k.tile:4:", "writes y[4], which another iteration reads", "k.tile:3:"]),
        ("y[m] = y[m - 1]", ["reads y[3], which another iteration writes"]),
        ("y[m // 2] = 1", ["writes y[0] more than once"]),
        ("y[m // 2] += 1", ["writes y[0] more than once"]),
        ("atomic_add(y[0], 1)\nif m.id == 2 { y[0] = 5 }", ["writes y[0], which another iteration adds to"]),
        ("atomic_add(y[0], y[0])", ["reads y[0], which another iteration adds to"]),
        ("if m.id == 0 { y[1] = y[0] } else { atomic_add(y[0], 1) }", ["adds to y[0], which another iteration reads"]),
    ],
)
def test_races(tilec, tmp_path, body, messages):
    report = evaluate(tilec, tmp_path, "inout y: i32[M]", body, "--dim", "M=11", "y=0", status=1).stderr
    for message in messages:
        assert message in report


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("atomic_add(y[m % 2], 1)", [7, 6] + [1] * 9),
        ("y[m] = 5\ny[m] += y[m]", [10] * 11),
        ("y[where(m == 0, -1, m)] = y[0] + 1\ny[m * 0 - 1] = 9", [1] + [2] * 10),
    ],
)
def test_what_is_no_race(tilec, tmp_path, body, expected):
    evaluate(tilec, tmp_path, "inout y: i32[M]", body, "--dim", "M=11", "y=1:y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == expected
