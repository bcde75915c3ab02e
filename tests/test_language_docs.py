"""The language reference and the editors' grammars agree with the compiler."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
REFERENCE = (ROOT / "docs/language.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```tile\n(.*?)```", REFERENCE, re.DOTALL)


def quoted_words(path, pattern):
    words = set(re.findall(pattern, (ROOT / path).read_text(encoding="utf-8"), re.MULTILINE))
    assert words, f"{pattern} finds nothing in {path}"
    return words


@pytest.mark.parametrize("source", EXAMPLES, ids=lambda source: re.search(r"kernel (\w+)", source)[1])
def test_examples_type_check(tilec, tmp_path, source):
    (tmp_path / "example.tile").write_text(source)
    assert "parallel" in tilec("compile", tmp_path / "example.tile", "--emit", "hir", "--dim", "N=64").stdout


@pytest.mark.parametrize(
    "path", ["docs/language.md", "editors/vim/syntax/tile.vim", "editors/vscode/tile.tmLanguage.json"]
)
def test_every_word_of_the_language_is_listed(path):
    keywords = quoted_words("frontend/lexer.re", r'"([a-zA-Z]+)"(?=.*return TOKEN_)')
    types = quoted_words("ir/elem.h", r'X\(\w+, "(\w+)"')
    builtins = quoted_words("frontend/builtins.c", r'^    (?:\{|UNARY\(|ALONG\()"(\w+)"')
    text = (ROOT / path).read_text(encoding="utf-8")
    if path.endswith(".json"):
        text = " ".join(rule["match"].replace(r"\b", " ") for rule in json.loads(text)["patterns"])
    assert (keywords | types | builtins) - set(re.findall(r"\w+", text)) == set()
