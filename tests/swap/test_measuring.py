"""Sizes that nobody has stated, and servers that sleep, before a stand-in for the driver."""

import sys

import pytest

from tests.support.file_gate import FileGate
from tests.support.rack import ONE_CARD, SUPPORT, answer, chat, model, placement, table
from tests.support.running import command, until

GIB = 2**30


def unstated(name, size, *options):
    return table(name, size, *options, is_stated=False)


@pytest.mark.parametrize("where", [{}, {"IN_A_CONTAINER": "1"}])
def test_a_size_is_measured_at_the_first_start_and_remembered(up, rack, where):
    tables = unstated("a", 4), unstated("b", 2, "grow=4"), unstated("c", 10)
    running = up(*tables, cards=1, **where)
    assert model(running, "a")["size"] is None
    for name in "abcabc":
        answer(running, name)
    assert rack.starts == list("abc")
    running.process.terminate()
    running.wait()
    again = up(*tables, cards=1, **where)
    assert [model(again, name)["size"] for name in "abc"] == [4 * GIB, 6 * GIB, 10 * GIB]


@pytest.mark.parametrize("big", [unstated("big", 20), table("big", 20, memory="10GiB")])
def test_a_server_that_runs_out_of_memory_is_tried_once_more_with_more_room(up, rack, big):
    running = up(table("small", 6), big, unstated("endless", 30), cards=1)
    assert [answer(running, name)["model"] for name in ("small", "big")] == ["small", "big"]
    assert rack.history() == ["start small", "out of memory big", "start big"]
    assert answer(running, "small") and model(running, "big")["size"] == 20 * GIB
    refusal = chat(running, "endless")
    assert refusal.status_code == 502 and "CUDA out of memory" in refusal.json()["detail"]
    assert rack.history().count("out of memory endless") == 2


def test_a_stated_size_stands_after_a_start_has_failed_for_good(up):
    running = up(table("a", 30, memory="4GiB"), cards=1)
    assert chat(running, "a").status_code == 502 and model(running, "a")["size"] == 4 * GIB


def test_a_size_of_about_one_card_is_not_spread_over_two(up):
    running = up(table("a", 1, memory="25GiB"), cards=2)
    assert chat(running, "a").status_code == 507


def test_a_first_start_is_held_to_a_budget_that_the_machine_does_not_enforce(up, rack, background):
    gate = FileGate(rack.directory / "loaded")
    tables = table("a", 0, memory="90MiB"), unstated("b", 0, "real=120", f"hold={gate.name}")
    running = up('device_memory = "200MiB"\n', *tables)
    answer(running, "a")
    large = background(answer, running, "b")
    until(lambda: rack.starts == list("abb"))
    gate.open()
    assert large.result()["model"] == "b" and not model(running, "a")["copies"]


def test_a_server_in_a_container_is_not_taken_to_be_as_small_as_its_command(up, rack):
    docker = rack.directory / "docker"
    docker.write_text(f'#!/bin/sh\nexec {sys.executable} {SUPPORT}/model_server.py "$2" "$3" 0')
    docker.chmod(0o755)
    running = up(*(f'[models.{name}]\nrun = "{docker} run {{port}} {name}"\n' for name in "ab"))
    assert [answer(running, name)["model"] for name in "aba"] == list("aba")
    assert rack.starts == list("aba") and model(running, "a")["size"] is None


def test_without_the_driver_a_server_of_unknown_size_has_a_card_to_itself(up, rack):
    running = up(ONE_CARD, unstated("a", 20), unstated("b", 20))
    assert [answer(running, name)["model"] for name in "aba"] == list("aba")
    assert not rack.events("out of memory")


@pytest.mark.parametrize(
    ("top", "cards", "words"),
    [("gpus = [0]\n", 0, "install snakeline[gpu]"), ("gpus = [0, 3]\n", 2, "has no GPU 3")],
)
def test_a_card_that_cannot_be_read_is_refused_at_the_start(rack, top, cards, words):
    rack.write(top, table("a", 1))
    ended = command("up", rack.file, env=rack.env(cards))
    assert ended.returncode and words in ended.stderr and "Traceback" not in ended.stderr


@pytest.mark.parametrize("cards", [0, 1])
@pytest.mark.parametrize("how", [("kind=vllm", "--enable-sleep-mode"), ("kind=sglang", "backup=1")])
def test_servers_that_can_sleep_do_so_in_place_of_a_restart(up, rack, how, cards):
    tables = table("a", 20, *how), table("b", 20, *how), table("whole", 24)
    running = up(ONE_CARD, 'health_interval = "10ms"\n', *tables, cards=cards)
    assert [answer(running, name)["model"] for name in "abab"] == list("abab")
    assert rack.history() == [
        *("start a", "sleep a", "start b", "sleep b", "wake a", "sleep a", "wake b"),
    ]
    assert running.workers("a")["a-0"]["state"] == "asleep"
    assert [each["state"] for each in placement(running)["cards"][0]["models"]] == [
        "asleep",
        "ready",
    ]
    assert answer(running, "whole") and answer(running, "a")
    assert rack.history()[7:] == ["start whole", "start a"]


@pytest.mark.parametrize("kind", ["kind=vllm", "kind=sglang"])
def test_a_server_that_was_not_started_for_sleep_is_stopped(up, rack, kind):
    running = up(ONE_CARD, table("a", 20, kind), table("b", 20, kind))
    assert [answer(running, name)["model"] for name in "aba"] == list("aba")
    assert rack.history() == ["start a", "start b", "start a"]
