"""Prompts go where they cost least, and wait in the queue until a cache has room for them."""

import random
from collections import Counter
from statistics import mean

import pytest

from snakeline.core.blocks import DOWN, DRAINED
from snakeline.core.caches import cache
from snakeline.core.caches.cache import CacheSize
from snakeline.core.need import HIGH, JOBS, LOW, Hints, Need
from snakeline.core.prompt import Usage, prompt_from
from snakeline.core.reasons import Ending, Result, Wait
from snakeline.core.state import Ticket
from tests.support.bench import Bench
from tests.support.engine import BLOCK
from tests.support.engine_rig import EngineRig, hit_rate, prompt_of
from tests.support.invariants import violations
from tests.support.rig import percentile

STRICT = CacheSize(1000, is_strict=True)


class Servers(Bench):
    def __init__(self, *slots, size=None, **options):
        super().__init__(*slots, **options)
        self.caches = self.scheduler.caches
        self.caches.follows_prompts = True
        for worker in self.workers:
            self.caches.set_size(worker, size)
        self.settle()

    def send(self, *parts, output=1, **options):
        """Each part is a token id, and how often it comes."""
        ids = [id_ for id_, times in parts for _ in range(times)]
        return self.send_prompt(prompt_of(prompt=ids, max_tokens=output), **options)

    def chat(self, *texts, **options):
        roles = ["system", *["user", "assistant"] * len(texts)]
        messages = [{"role": role, "content": t} for role, t in zip(roles, texts, strict=False)]
        return self.send_prompt(prompt_of(messages=messages), **options)

    def send_prompt(self, prompt, **options):
        ticket = Ticket(**options)
        ticket.prompt = prompt
        self.tell("submit", ticket)
        return ticket

    def answer(self, ticket, *usage):
        ticket.lease.usage = Usage(*usage)
        return self.finish(ticket)


def test_conversations_stay_put_and_the_system_prompt_that_they_share_does_not_gather_them():
    pool, system = Servers(4, 4, 4, 4), "Be brief. " * 500
    chats = [[system, f"Question {n}"] for n in range(40)]
    homes = [pool.finish(pool.chat(*chat)) for chat in chats]
    assert max(Counter(homes).values()) <= 12
    for turn in range(1, 6):
        assert [pool.finish(pool.chat(*chat, *["Yes", "And?"] * turn)) for chat in chats] == homes


def test_a_burst_on_one_long_new_beginning_is_spread():
    pool = Servers(64, 64, 64, 64)
    burst = [pool.send((1, 20_000), (n, 20)) for n in range(2, 42)]
    assert max(Counter(each.lease.worker for each in burst).values()) <= 12


def test_a_short_prompt_avoids_a_long_prefill_until_that_has_its_first_token():
    pool = Servers(8, 8)
    long, *short = pool.send((1, 50_000)), *(pool.send((n, 50)) for n in range(2, 6))
    assert long.lease.worker not in {each.lease.worker for each in short}
    pool.caches.note_first_token(long.lease, pool.now)
    assert pool.send((9, 50)).lease.worker is long.lease.worker


def test_a_prompt_waits_for_its_full_warm_worker_only_as_long_as_allowed():
    pool = Servers(1, 1)
    first = pool.send((1, 50_000))
    pool.caches.note_first_token(first.lease, pool.now)
    second = pool.send((1, 50_000), (2, 10))
    assert pool.scheduler.queue.wait_of(second) is Wait.WARM_WORKER
    pool.wait(0.51)
    assert second.lease.worker.name == "w1"


def test_prompts_that_each_fit_alone_run_in_turn_and_a_small_one_does_not_pass_them():
    pool = Servers(4, size=STRICT)
    tickets = [*(pool.send((n, 600)) for n in range(3)), pool.send((9, 10))]
    assert [each.wait for each in tickets] == [None, *[Wait.CACHE_FULL] * 3]
    pool.finish(tickets[0])
    assert [bool(each.lease) for each in tickets[1:]] == [True, False, False]
    pool.finish(tickets[1])
    assert tickets[2].lease and tickets[3].lease


def test_a_strict_cache_keeps_room_for_all_the_output_that_is_asked_for():
    pool = Servers(4, size=STRICT)
    assert [bool(pool.send((n, 10), output=400).lease) for n in range(3)] == [True, True, False]


def test_text_is_taken_for_a_token_a_byte_until_a_strict_server_has_counted_some():
    pool = Servers(4, size=CacheSize(4000, is_strict=True))
    first, *others = (pool.chat("", str(n) * 2000) for n in range(4))
    assert not any(each.lease for each in others)
    pool.answer(first, 500, 0, 10)
    assert all(each.lease for each in others)


def test_priorities_deadlines_and_the_queues_limit_hold_while_tickets_wait_for_room():
    pool = Servers(4, size=STRICT, queue_limit=3)
    running = pool.send((0, 600))
    low = pool.send((1, 600), hints=Hints(LOW))
    late, usual = pool.send((2, 600), deadline=1), pool.send((3, 600))
    high = pool.send((4, 600), hints=Hints(HIGH))
    assert low.ending is Ending.QUEUE_FULL
    pool.wait(1.1)
    assert late.ending is Ending.DEADLINE
    pool.finish(running)
    assert high.lease and not usual.lease


def test_when_the_first_in_line_leaves_the_next_starts_if_it_fits():
    pool = Servers(4, size=STRICT)
    _, large, small = pool.send((0, 600)), pool.send((1, 600)), pool.send((2, 10))
    pool.tell("leave", large)
    assert small.lease


def test_what_seems_too_large_goes_alone_to_the_largest_cache():
    pool = Servers(4, 4, size=STRICT)
    pool.caches.set_size(pool.workers[1], CacheSize(2000, is_strict=True))
    first, second = pool.send((1, 2500)), pool.send((2, 2500))
    assert (first.lease.worker.name, second.lease) == ("w1", None)
    third, fourth = pool.send((3, 900)), pool.send((4, 900))
    assert pool.finish(third) == fourth.lease.worker.name == "w0"


def test_a_prompt_that_the_server_is_sure_to_refuse_neither_waits_nor_holds_others_up():
    pool = Servers(4, size=STRICT)
    assert all(pool.send(part).lease for part in ((1, 600), (2, 5000), (3, 10)))


def test_a_large_prompt_has_one_worker_drained_for_it_while_the_others_serve_on():
    pool = Servers(8, 8, size=STRICT)
    less, more = pool.send((1, 200)), pool.send((2, 300))
    large, small = pool.send((3, 900)), [pool.send((n, 10)) for n in range(4, 8)]
    assert not large.lease and {each.lease.worker for each in small} == {more.lease.worker}
    assert pool.finish(less) == large.lease.worker.name


def test_a_prompt_that_was_turned_down_is_not_cached_and_has_evicted_nothing():
    pool = Servers(4, size=CacheSize(1000))
    pool.finish(warm := pool.send((1, 600)))
    bad = pool.send((2, 900))
    bad.lease.symptom = "status 400"
    pool.finish(bad, Result.INCONCLUSIVE)
    reach = pool.caches.engines[pool.workers[0]].cache.reach
    assert (reach(warm.prompt, cache.CACHED), reach(bad.prompt, cache.CACHED)) == (2400, 0)


def test_running_requests_share_the_room_of_their_beginning_unless_the_cache_is_strict():
    for size, running in ((CacheSize(1000), 4), (STRICT, 1)):
        pool = Servers(4, size=size)
        assert sum(bool(pool.send((1, 700), (n, 10)).lease) for n in range(2, 6)) == running


def test_a_large_job_is_not_starved_by_a_flow_of_small_requests():
    pool = Servers(4, size=STRICT)
    pool.tell("set_capacity", pool.workers[0], {JOBS: 9})
    small = pool.send((0, 200))
    job = pool.send((1, 900), need=Need((("calls", 1), (JOBS, 1)), background=True))
    for number in range(2, 20):
        small, former = pool.send((number, 200)), small
        pool.finish(former)
        if job.lease:
            return
    raise AssertionError("the job never started")


def test_after_an_overflow_each_request_runs_alone_and_the_cache_is_known_to_be_shared():
    pool = Servers(4, size=CacheSize(4000, parts=4))
    tickets = [pool.send((n, 400)) for n in range(3)]
    for lease in [each.lease for each in tickets]:
        pool.caches.note_overflow(lease)
        pool.tell("finish", lease, Result.UNSENT)
    assert pool.caches.engines[pool.workers[0]].cache.size == STRICT
    (alone,) = [each for each in tickets if each.lease]
    assert not pool.caches.may_run_again(alone.lease)


@pytest.mark.parametrize("restarts", [True, False])
def test_a_worker_that_restarts_or_empties_its_cache_is_cold(restarts):
    pool = Servers(4, 4)
    assert pool.finish(pool.send((1, 5000))) == "w0"
    if restarts:
        pool.tell("set_block", pool.workers[0], DOWN, True)
        pool.tell("set_block", pool.workers[0], DOWN, False)
    else:
        pool.caches.note_emptied(pool.workers[0])
    pool.submit(need=Need(worker="w0"))
    assert pool.send((1, 5000)).lease.worker.name == "w1"


def test_tenants_get_equal_tokens_though_their_requests_take_equally_long():
    pool, served = Servers(1), Counter()
    sizes = {"long": 4000, "short": 1000}
    for number in range(200):
        tenant = list(sizes)[number % 2]
        pool.send((number, sizes[tenant]), hints=Hints(tenant=tenant))
    for _ in range(60):
        (lease,) = pool.workers[0].leases
        tenant = lease.ticket.hints.tenant
        served[tenant] += sizes[tenant]
        pool.wait(1)
        pool.answer(lease.ticket, sizes[tenant], 0, 1)
    assert served["long"] == pytest.approx(served["short"], rel=0.2)


def test_endless_prompts_leave_a_bounded_record(monkeypatch):
    monkeypatch.setattr(cache, "MOST_BLOCKS", 50)
    pool = Servers(1)
    for number in range(200):
        pool.finish(pool.send((number, 300)))
    assert len(pool.caches.engines[pool.workers[0]].cache.blocks) == 50
    assert not (pool.caches.turns or pool.caches.runs)


def test_a_prompt_reaches_other_dispatchers_and_the_job_store_whole():
    prompt = prompt_of(messages=[{"role": "user", "content": "x" * 900}] * 3, max_tokens=7)
    prompt.session = 2**55
    copy = prompt_from(prompt.as_text())
    names = [
        "model",
        "blocks",
        "ends",
        "key",
        "size",
        "opening",
        "length",
        "session",
        "most_output",
        "is_tokenized",
    ]
    assert [getattr(copy, name) for name in names] == [getattr(prompt, name) for name in names]


# Before modelled engines


def agents(number, seconds=240, pauses=1.0, **options):
    rig = EngineRig(2, 500, **options)
    rig.add_agents(number, pauses=pauses)
    return rig, rig.run(seconds)


@pytest.fixture(scope="module")
def thrashed():
    return agents(40, stated=False)[1]


@pytest.mark.parametrize("options", [{}, {"streams": False}, {"usage": False}], ids=str)
def test_agents_that_outgrow_the_caches_take_turns_and_do_not_thrash_them(thrashed, options):
    rig, calls = agents(40, **options)
    assert hit_rate(thrashed) < 0.4 and hit_rate(calls) > 0.75
    assert len(calls) > 1.7 * len(thrashed)
    assert max(call.wait for call in calls) < 160
    assert {call.ticket.wait for call in calls} >= {Wait.CONVERSATIONS}
    assert not list(violations(rig.scheduler))


def test_agents_that_fit_are_not_held_up():
    _, calls = agents(12)
    assert {call.ticket.wait for call in calls} <= {None, Wait.WARM_WORKER}
    assert hit_rate(calls) > 0.88


def test_no_room_is_kept_for_conversations_that_pause_longer_than_their_prefill_is_worth():
    _, calls = agents(60, seconds=400, pauses=30)
    assert Wait.CONVERSATIONS not in {call.ticket.wait for call in calls}


def test_among_agents_what_is_small_urgent_or_due_soon_does_not_wait_behind_newcomers():
    rig, _ = agents(40)

    def wait_of(name, blocks, **options):
        rig.at(rig.now, rig.send, [[f"{name}{n}" for n in range(blocks)]], 10, *options.values())
        rig.run(rig.now + 0.001)
        call = next(each for each in rig.calls if each.generation.blocks[0] == f"{name}0")
        rig.run(rig.now + 150)
        return call.wait

    rest = {"then": None, "tokens": None}
    assert wait_of("small", 1) < 5
    assert wait_of("urgent", 30, **rest, hints=Hints(HIGH)) < 10
    assert wait_of("due", 30, **rest, hints=Hints(), timeout=30) < 25
    assert wait_of("usual", 30) > 25


def test_one_caller_with_two_large_conversations_is_not_kept_from_an_idle_worker_for_long():
    def turns(stated):
        rig, chance = EngineRig(1, 200, stated=stated), random.Random(1)
        chats = [[["system"], [f"{name}{n}" for n in range(110)]] for name in "ab"]

        def take_turn():
            chat = chance.choice(chats)
            chat += [[f"{len(rig.calls)}-{n}"] for n in range(2)]
            rig.send(list(chat), 20, lambda: rig.at(rig.now, take_turn))

        rig.at(0, take_turn)
        return len(rig.run(250))

    assert turns(True) > 0.85 * turns(False)


def test_prompts_that_have_no_second_turn_come_not_to_give_way_to_agents():
    rig, questions = EngineRig(2, 500), []
    rig.add_agents(40)
    for n in range(60):
        messages = [["search"], [f"page{n}-{each}" for each in range(20)]]
        rig.at(n * 5, lambda each: questions.append(rig.send(each, 50)), messages)
    rig.run(400)
    assert max(each.wait for each in questions[-15:]) < 10


@pytest.mark.parametrize("stated", [350, 700])
def test_answers_correct_a_cache_whose_stated_size_is_wrong(stated):
    rig, _ = agents(30, stated=stated)
    remembered = mean(each.cache.memory for each in rig.scheduler.caches.engines.values())
    assert abs(remembered / BLOCK - 500) < abs(stated - 500) * 0.7


def test_choosing_by_cost_shortens_waits_for_prompts_of_very_different_lengths():
    def median_wait(follows_prompts):
        rig, chance = EngineRig(4, 2000), random.Random(1)
        rig.scheduler.caches.follows_prompts = follows_prompts
        for n in range(400):
            blocks = [f"{n}-{each}" for each in range(chance.choice([1, 1, 1, 2, 100]))]
            rig.at(n // 8 * 4, rig.send, [blocks], 50)
        return percentile([call.wait for call in rig.run()], 0.5)

    assert median_wait(True) < 0.7 * median_wait(False)


@pytest.mark.parametrize("seed", range(6))
def test_the_records_stay_true_and_everything_ends_whatever_happens(seed):
    chance = random.Random(seed)
    pool = Servers(3, 3, 2, size=CacheSize(3000, is_strict=seed % 2 == 1), queue_limit=12)
    chats, tickets = [], []
    for step in range(700):
        roll, worker = chance.random(), chance.choice(pool.workers)
        running = [lease for each in pool.workers for lease in each.leases]
        for rates in pool.caches.rates.values():
            rates.prefill.seconds = rates.prefill.at_least = 0.02
        if roll < 0.4:
            is_back = chats and chance.random() < 0.85
            chat = chats.pop() if is_back else ["Be brief. " * 60]
            chat = [*chat, f"{step} " * chance.choice([5, 50, 500])][: chance.choice([9, 99])]
            hints = Hints(chance.choice([0, 1, 1, 1, 2]), chance.choice("ab"))
            options = chance.choice(
                [{}, {}, {"deadline": pool.now + 3}, {"need": Need(worker="w0")}]
            )
            tickets.append(pool.chat(*chat, owner=chat, hints=hints, **options))
        elif roll < 0.75 and running:
            lease = chance.choice(running)
            lease.usage = Usage(lease.ticket.prompt.size // 4, chance.choice([None, 0, 900]), 5)
            chats.append([*lease.ticket.owner, "Yes"])
            pool.tell("finish", lease, chance.choice([*[Result.OK] * 30, *Result]))
        elif roll < 0.78:
            pool.tell("set_block", worker, chance.choice([DOWN, DRAINED]), chance.random() < 0.3)
        elif roll < 0.8 and tickets:
            pool.tell("leave", chance.choice(tickets[-10:]))
        else:
            pool.wait(chance.choice([0.01, 0.1, 1]))
    for _ in range(60):
        pool.wait(10)
        for lease in [lease for each in pool.workers for lease in each.leases]:
            pool.tell("finish", lease, Result.OK)
    assert all(each.ending for each in tickets) and Wait.CACHE_FULL in {t.wait for t in tickets}
    assert all(abs(each.cache.held) < 0.01 for each in pool.caches.engines.values())
