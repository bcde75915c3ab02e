"""Replays docs/walkthrough.md. `pytest tests/test_walkthrough.py --update` rewrites the output that it shows."""

import os
import re
import subprocess

from library.native import BUILD, ROOT

PAGE = ROOT / "docs/walkthrough.md"


def test_the_page_shows_what_the_commands_print(tmp_path, update):
    environment = {**os.environ, "PATH": f"{BUILD}:{os.environ['PATH']}"}

    def replay(block):
        if block[1] == "tile":
            (tmp_path / re.match(r"# (\S+)", block[2])[1]).write_text(block[2])
            return block[0]
        shown = ""
        for command in re.findall(r"^\$ (.*)", block[2], re.MULTILINE):
            shell = ["bash", "-o", "pipefail", "-c", f"{{ {command}; }} 2>&1"]
            result = subprocess.run(shell, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
            assert result.returncode == 0, result.stdout
            shown += f"$ {command}\n{result.stdout}"
        return f"```console\n{shown}```"

    page = re.sub(r"```(tile|console)\n(.*?)```", replay, PAGE.read_text(), flags=re.DOTALL)
    if update:
        PAGE.write_text(page)
    assert page == PAGE.read_text()
    slow, fast = map(float, re.findall(r"^predicted +([\d.]+) us", page, re.MULTILINE))
    assert slow > 10 * fast, "the output must bear out the prose"
    assert len(re.findall(r"load w +pack +chosen", page)) == 1
    assert re.search(r"launches +1\n", page)
