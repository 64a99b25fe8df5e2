"""The benchmarks write their page, and the page holds what they would write."""

import os
import resource
import shutil
import sys
from pathlib import Path

import pytest

from benchmarks import __main__ as command
from benchmarks import charts, environment, headlines, page, report, traces


def test_the_page_has_a_block_for_each_published_benchmark():
    assert [*page.blocks(page.BENCHMARKS)] == ["environment", *command.PUBLISHED]
    assert not command.PUBLISHED.keys() & command.GUARDS.keys()


def test_the_charts_show_their_tables():
    files = page.BENCHMARKS.parent.glob("charts/*")
    assert {path: path.read_text() for path in files} == charts.charts()


def test_the_readme_repeats_the_pages_figures():
    assert page.blocks(page.README) == {"headlines": headlines.table()}


def test_only_the_named_block_is_written(tmp_path):
    path, other = tmp_path / "page.md", "<!-- begin a-b -->\nkept\n<!-- end a-b -->\n"
    path.write_text(f"{other}Words.\n<!-- begin a -->\nold\n<!-- end a -->\nMore.\n")
    page.write(path, "a", r"new \1")
    expected = f"{other}Words.\n<!-- begin a -->\n\nnew \\1\n\n<!-- end a -->\nMore.\n"
    assert path.read_text() == expected
    with pytest.raises(LookupError):
        page.write(path, "b", "new")


def measures():
    rows = {"snakeline": 1234, "Stock BentoML": 5678, "HAProxy": 9012}
    report.table(["", "p99 wait, ms"], iter(rows.items()))
    report.table(["Second", "table"], [])
    report.target("a bound that holds", 1, at_most=2)
    report.target("a bound that does not", 1, at_least=2)


def raises():
    measures()
    raise TimeoutError


def exits():
    sys.exit(0)


def crashes():
    os._exit(1)


def lacks_its_trace():
    traces.lines_of("NO_SUCH_TRACE")


def has_no_table():
    pass


@pytest.fixture
def bench(monkeypatch, tmp_path):
    """Runs the command on copies of the pages. This module's functions stand in for benchmarks."""
    for name in ("BENCHMARKS", "README"):
        monkeypatch.setattr(page, name, Path(shutil.copy(getattr(page, name), tmp_path)))
    monkeypatch.setitem(sys.modules, "benchmarks.stand_ins", sys.modules[__name__])
    monkeypatch.setattr(environment, "is_compiled", lambda: True)
    monkeypatch.setattr(environment, "describe", lambda: "This machine.")
    monkeypatch.setattr(resource, "setrlimit", lambda *_: None)
    monkeypatch.setattr(command, "GUARDS", {"guard": "stand_ins:measures"})

    def run(*names, **published):
        functions = {name: f"stand_ins:{each.__name__}" for name, each in published.items()}
        monkeypatch.setattr(command, "PUBLISHED", functions)
        monkeypatch.setattr(sys, "argv", ["benchmarks", *names])
        command.main()

    return run


def test_tables_are_published_and_targets_are_only_printed(bench, capsys):
    before = page.blocks(page.BENCHMARKS)
    bench(waits=measures)

    after = page.blocks(page.BENCHMARKS)
    assert after == before | {"environment": "This machine.", "waits": after["waits"]}
    assert after["waits"].endswith("| HAProxy | 9012 |\n\n| Second | table |\n| --- | --- |")
    assert "| 1234 | HAProxy: 9012 |" in page.README.read_text()
    assert ">5678<" in page.BENCHMARKS.with_name("charts").joinpath("waits.svg").read_text()
    assert "a bound" not in page.BENCHMARKS.read_text()
    assert "Missed targets: 1\n- waits: a bound that does not" in capsys.readouterr().out


@pytest.mark.parametrize("fault", [raises, exits, crashes, lacks_its_trace, has_no_table])
def test_a_failure_keeps_its_block_and_stops_no_other(bench, fault):
    before = page.blocks(page.BENCHMARKS)
    with pytest.raises(SystemExit, match='ARGS="azure"'):
        bench(azure=fault, waits=measures)

    after = page.blocks(page.BENCHMARKS)
    assert after["azure"] == before["azure"]
    assert "9012" in after["waits"]


def test_a_guard_writes_nothing(bench):
    before = page.BENCHMARKS.read_text()
    bench("guard", waits=measures)
    assert page.BENCHMARKS.read_text() == before


def test_an_interpreted_build_is_refused(bench, monkeypatch):
    monkeypatch.setattr(environment, "is_compiled", lambda: False)
    with pytest.raises(SystemExit, match="compiled build"):
        bench(waits=raises)
