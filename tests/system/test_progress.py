"""A slow build says what it is doing, but only where a person is watching."""

import io
import sys
import threading

import pytest

from symloss.system import progress


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.written = lambda: is_terminal, threading.Event()

    def flush(self):
        self.written.set()


def build(monkeypatch, screen, delay):
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "_DELAY", delay)
    with progress.stages("deriving") as show:
        if screen.isatty() and not delay and not progress.os.environ.get(progress.QUIET):
            assert screen.written.wait(60)
        show("checking")
    return screen.getvalue()


@pytest.fixture(autouse=True)
def not_quiet(monkeypatch):
    monkeypatch.delenv(progress.QUIET, raising=False)


def test_a_terminal_shows_each_stage_and_is_left_clean(monkeypatch):
    lines = build(monkeypatch, Screen(True), delay=0).split("\r")
    assert [x for x in lines if x.strip()] == ["symloss: deriving...", "symloss: checking..."]
    assert lines[-2:] == [" " * len("symloss: checking..."), ""]


def test_a_quick_build_a_pipe_and_a_quiet_process_show_nothing(monkeypatch):
    assert not build(monkeypatch, Screen(True), delay=1e4)
    assert not build(monkeypatch, Screen(False), delay=0)
    monkeypatch.setenv(progress.QUIET, "1")
    assert not build(monkeypatch, Screen(True), delay=0)


def test_a_notebook_shows_the_stages_under_the_cell(monkeypatch):
    from jupyter_client.manager import start_new_kernel

    cell = """
import sympy as sp, symloss as sl
from symloss.system import progress
progress._DELAY = 0
@sl.loss
def in_a_cell(x: sl.Real): return sp.cosh(3 * x)
in_a_cell([0.0]);
"""
    monkeypatch.delenv(progress.QUIET, raising=False)
    manager, client = start_new_kernel()
    shown = []
    try:
        client.execute_interactive(
            cell, output_hook=lambda x: shown.append(x["content"]), timeout=120
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    texts = [x["data"]["text/plain"] for x in shown if "data" in x]
    assert "symloss: building in_a_cell: checking..." in texts
    assert texts[-1] == ""
