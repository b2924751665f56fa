"""Help and results on a terminal that has only Windows-1252."""

import io
import os
import subprocess
import sys

import pytest

from scalegk.cli.encoding import spell_out_what_terminals_lack
from scalegk.cli.main import commands
from tests import builders


@pytest.fixture
def shown(monkeypatch):
    """Return a function that gives what a call prints on such a terminal."""

    def capture(call):
        terminal = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", terminal)
            spell_out_what_terminals_lack()
            call()
        return terminal.buffer.getvalue().decode("cp1252")

    return capture


@pytest.mark.parametrize("command", [[], *([name] for name in commands.commands)], ids=str)
def test_all_help_can_be_read(command, shown):
    text = shown(lambda: commands([*command, "--help"], standalone_mode=False))
    assert text.startswith("Usage:")
    assert "\\u" not in text.lower()


def test_symbols_are_spelled_out_and_other_letters_escaped(shown):
    text = shown(lambda: sys.stdout.write("σ² ≤ 1 − λ₁ Σ 10⁻⁸ × é ě 牛"))
    assert text == r"sigma² <= 1 - lambda1 Sigma 10^-8 × é \u011b \u725b"


def test_a_command_prints_a_name_that_the_terminal_lacks_and_writes_it_whole(tmp_path):
    x = builders.dosages(60, 40)
    builders.write_bed(tmp_path / "x.bed", x)
    builders.write_table(tmp_path / "y.csv", builders.ids(60), {"β": builders.trait(x, {"additive": 1})})
    fit = ["fit", tmp_path / "x.bed", "--pheno", tmp_path / "y.csv", "--trait", "β", "--out", tmp_path / "out"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    run = subprocess.run([sys.executable, "-m", "scalegk", *fit], env=environment, capture_output=True, check=True)
    assert "beta" in run.stdout.decode("cp1252")
    assert "β" in (tmp_path / "out/variance.csv").read_text(encoding="utf-8")
