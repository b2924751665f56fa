"""What a notebook shows. IPython is stood in for by the two functions that scalegk calls."""

import logging
import sys
import threading
from types import SimpleNamespace

import pytest

import scalegk as sk
from scalegk.runtime import notebook, progress
from tests import builders

X = builders.dosages(30, 40)
DS = builders.dataset(X, "call_dosage", y=builders.trait(X, {"additive": 1}))


@pytest.fixture
def drawings(monkeypatch):
    """Act as a notebook in which logging is not set up, and give the HTML of each drawing."""
    drawn = []

    def display(content, **_):
        drawn.append(content["text/html"])
        return SimpleNamespace(update=display)

    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None)))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    monkeypatch.setattr(logging.getLogger("scalegk"), "hasHandlers", lambda: False)
    return drawn


def test_a_slow_stage_has_a_bar_until_it_ends(drawings, monkeypatch):
    monkeypatch.setattr(notebook, "SLOW", 0)
    monkeypatch.setattr(notebook, "REDRAW_EVERY", 0.01)
    with notebook.shown_in_notebook("fit"), progress.stage("Reading <a>", 3) as advance:
        advance()
        while not any("1 of 3" in html for html in drawings):
            threading.Event().wait(0.01)
    assert any('<progress value="1" max="3"></progress> Reading &lt;a&gt;' in html for html in drawings)
    assert "<progress" not in drawings[-1]


def test_a_slow_fit_leaves_its_log_folded_and_logging_as_it_was(drawings, monkeypatch):
    monkeypatch.setattr(notebook, "SLOW", 0)
    logger = logging.getLogger("scalegk")
    before = logger.level, list(logger.handlers)
    sk.fit(DS, traits="y", runtime=sk.Runtime(progress=False))
    assert not drawings
    sk.fit(DS, traits="y")
    assert drawings[-1].startswith("<details><summary>fit took")
    assert "30 records of 30 samples" in drawings[-1]
    assert (logger.level, logger.handlers) == before


def test_a_quick_verb_shows_only_warnings(drawings, monkeypatch):
    monkeypatch.setattr(notebook, "SLOW", 1000)
    sk.fit(DS, traits="y")
    assert not drawings
    sk.select(DS, keep=["s1", "<nobody>"])
    assert "Warning: 1 ids for keep are not in the genotypes: &#x27;&lt;nobody&gt;&#x27;" in drawings[-1]


def test_a_plan_is_a_table():
    for plan in (sk.plan(DS, traits="y"), sk.plan(DS, traits="y", sets={"A": ["m1"]})):
        assert plan._repr_html_().count("<tr>") == len(repr(plan).splitlines())
