"""The edges of the checker's rules, on records that are made up."""

import json

import pytest

from tests.chaos import checker

REFUSED = {"error": "model 'm0' failed to load: the worker closed the connection; next try in 3s"}


@pytest.fixture
def broken(tmp_path):
    """Says whether the records break that promise. The one round lasts from 10 s to 20 s."""

    def judge(promise, faults, work=(), told=()):
        usual = {"began": 10, "ended": 11, "is_awaited": False}
        faults = [usual | {"target": target, "way": way} for target, way in faults.items()]
        rounds = [{"at": 20, "faults": faults}]
        for name, lines in {"faults": rounds, "worker-all": work, "clients": told}.items():
            (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return promise in dict(checker.check(tmp_path).violations)

    return judge


def start(id_, at):
    about = {"worker": "calls-0", "pid": 1, "resource": "calls"}
    return {"event": "start", "id": id_, "at": at, **about}


def failure(sent, at, **more):
    about = {"dispatcher": "dispatcher-0", "kind": "http", "model": None, "answer": "502"}
    return {"event": "failed", "id": "call", "sent": sent, "at": at, **about, **more}


@pytest.mark.parametrize(
    ("faults", "sent", "at", "is_a_fault"),
    [
        ({"calls-0": "kill", "dispatcher-0": "pause"}, 9, 19, False),
        ({"dispatcher-0": "kill"}, 9, 11, False),
        ({"calls-0": "kill"}, 9, 9.9, True),
        ({"calls-0": "kill"}, 20.1, 21, True),
        ({"calls-1": "kill"}, 9, 11, True),
        ({"calls-0": "pause", "dispatcher-0": "cut", "store": "kill"}, 9, 11, True),
        ({"dispatcher-1": "kill"}, 9, 11, True),
    ],
)
def test_a_request_may_fail_only_with_its_own_worker_or_dispatcher(
    broken, faults, sent, at, is_a_fault
):
    assert broken("failures", faults, [start("call", sent)], [failure(sent, at)]) == is_a_fault


@pytest.mark.parametrize(
    ("faults", "sent", "answer", "is_a_fault"),
    [
        ({"models-0": "kill"}, 24.9, REFUSED, False),
        ({"models-0": "kill"}, 25.1, REFUSED, True),
        ({"models-0": "kill"}, 24.9, "502", True),
        ({"calls-0": "kill", "dispatcher-0": "kill"}, 12, REFUSED, True),
    ],
)
def test_a_model_may_be_refused_only_in_the_pause_after_a_broken_load(
    broken, faults, sent, answer, is_a_fault
):
    told = [failure(sent, sent + 0.01, kind="model", model="m0", answer=answer)]
    assert broken("failures", faults, told=told) == is_a_fault


@pytest.mark.parametrize(
    ("starts", "is_a_fault"),
    [([9, 15, 15, 15], False), ([9, 9, 15, 15, 15], True), ([14, 15, 15, 15], True)],
)
def test_work_may_outlast_its_window_but_not_begin_after_it(broken, starts, is_a_fault):
    work = [start(f"call-{number}", at) for number, at in enumerate(starts)]
    assert broken("caps", {"store": "kill"}, work) == is_a_fault
