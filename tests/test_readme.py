import re
import shlex
from pathlib import Path

README = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")


def test_the_examples_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in re.findall(r"^scalegk (.*)", README, re.MULTILINE):
        cli(*shlex.split(command))
    names = {}
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], names)
    assert (tmp_path / "scores/predictions.csv").exists()
    assert names["cv"]["r"].item() > 0.2
