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


def start(id_, at, worker="calls-0"):
    about = {"worker": worker, "pid": 1, "resource": "calls"}
    return {"event": "start", "id": id_, "at": at, **about}


def sick_answer(id_, at, worker, way):
    return {"event": "failure", "id": id_, "at": at, "worker": worker, "way": way}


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


@pytest.mark.parametrize(
    ("work", "answer", "is_a_fault"),
    [
        ([sick_answer("call", 10.5, "calls-0", "429")], "calls-0 failed", False),
        ([sick_answer("call", 10.5, "calls-0", "429")], "502", True),
        ([sick_answer("another", 10.5, "calls-0", "429")], "calls-0 failed", True),
        ([start("call", 10.5)], "502", True),
    ],
)
def test_a_sickness_excuses_only_the_errors_that_the_worker_gave(broken, work, answer, is_a_fault):
    told = [failure(10.4, 10.6, answer=answer)]
    assert broken("failures", {"calls-0": "429"}, work, told) == is_a_fault


@pytest.mark.parametrize(
    ("id_", "first", "way", "second", "is_a_fault"),
    [
        ("chat", "chats-0", "429", "chats-1", False),
        ("chat", "chats-0", "503", "chats-1", False),
        ("chat", "chats-0", "429", "chats-0", True),
        ("chat", "chats-0", "500", "chats-1", True),
        ("chat", "chats-0", "error event", "chats-1", True),
        ("http", "calls-0", "429", "calls-1", True),
        ("job", "calls-0", "429", "calls-0", False),
        ("job", "calls-0", "500", "calls-1", True),
    ],
)
def test_only_a_refused_chat_or_job_may_be_sent_again(broken, id_, first, way, second, is_a_fault):
    work = [sick_answer(id_, 10.5, first, way), start(id_, 10.6, second)]
    assert broken("once", {first: way, "models-0": "kill"}, work) == is_a_fault


def test_a_worker_that_refused_a_chat_may_be_asked_again_after_a_second(broken):
    work = [sick_answer("chat", 10.5, "chats-0", "429"), start("chat", 11.6, "chats-0")]
    assert not broken("once", {"chats-0": "429"}, work)


@pytest.mark.parametrize(
    ("way", "status", "is_a_fault"),
    [("500", "FAILED", False), ("429", "FAILED", True), ("500", "IN_QUEUE", True)],
)
def test_a_job_may_fail_only_by_its_workers_error(broken, way, status, is_a_fault):
    report = {"event": "report", "id": "job", "at": 30, "status": status, "output": None}
    told = [{"event": "acknowledged", "id": "job", "at": 10}, report]
    work = [sick_answer("job", 10.5, "calls-0", way)]
    assert broken("jobs", {"calls-0": way}, work, told) == is_a_fault


@pytest.mark.parametrize(
    ("count", "peer_starts", "others", "is_a_fault"),
    [
        (15, [10.1, 10.9], {}, False),
        (16, [10.1, 10.9], {}, True),
        (16, [10.1], {}, False),
        (16, [10.1, 10.9], {"dispatcher-0": "kill"}, False),
        (16, [10.1, 10.9], {"dispatcher-0": "pause", "store": "kill"}, True),
    ],
)
def test_a_sick_worker_gets_few_requests_while_a_peer_serves(
    broken, count, peer_starts, others, is_a_fault
):
    work = [sick_answer(f"lost-{number}", 10.5, "calls-0", "404") for number in range(count)]
    told = [failure(10.5, 10.5, id=each["id"]) for each in work]
    for at in peer_starts:
        work += [began := start(f"good-{at}", at, "calls-1"), began | {"event": "end"}]
        told.append(failure(at, at, id=began["id"], event="served"))
    assert broken("containment", {"calls-0": "404"} | others, work, told) == is_a_fault
