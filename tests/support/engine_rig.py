"""Run the scheduler on virtual time before modelled LLM engines."""

import json
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from math import inf

from snakeline.core.blocks import DOWN
from snakeline.core.build import FullScheduler
from snakeline.core.caches.cache import CacheSize
from snakeline.core.commands import Refuse, Start
from snakeline.core.control import Policy
from snakeline.core.need import CALLS, NO_HINTS
from snakeline.core.prompt import Usage
from snakeline.core.reasons import OK
from snakeline.core.state import Ticket, Worker
from snakeline.inference.prompts import read_prompt
from snakeline.pacing import unpaced
from tests.support.engine import BLOCK, Engine, Generation, agent_turns, chat_of


def prompt_of(path=b"/v1/chat/completions", **fields):
    return unpaced(read_prompt(path, {k: json.dumps(v).encode() for k, v in fields.items()}))


@dataclass(eq=False)
class Call:
    generation: Generation
    ticket: Ticket
    then: object
    worker: int | None = None
    first_token: float = inf
    ended: float = inf

    @property
    def wait(self):
        return self.first_token - self.ticket.arrived


class EngineRig:
    def __init__(self, engines, blocks, slots=256, stated=True, streams=True, usage=True):
        """`stated` is the blocks that the engines say they have, if not the truth."""
        self.scheduler = scheduler = FullScheduler(Policy(10_000, 300, 600, 1))
        scheduler.caches.follows_prompts = True
        self.engines = [Engine(blocks) for _ in range(engines)]
        self.workers = [Worker(str(n), {CALLS: slots}) for n in range(engines)]
        self.calls, self.now = [], 0.0
        self._streams, self._usage = streams, usage
        self._events, self._order, self._stepping = [], count(), set()
        size = CacheSize(BLOCK * (blocks if stated is True else stated)) if stated else None
        for worker in self.workers:
            scheduler.add_worker(worker, 0)
            scheduler.caches.set_size(worker, size)
            scheduler.set_block(worker, DOWN, False, 0)
        scheduler.settle(0)

    def at(self, when, action, *arguments):
        heappush(self._events, (when, next(self._order), action, arguments))

    def send(self, messages, output, then=None, tokens=None, hints=NO_HINTS, timeout=inf):
        blocks = [block for message in messages for block in message]
        ticket = Ticket(None, deadline=self.now + timeout, hints=hints, kind=0)
        ticket.prompt = prompt_of(messages=chat_of(messages, tokens))
        generation = Generation(blocks, tokens or BLOCK * len(blocks), output)
        self.calls.append(call := Call(generation, ticket, then))
        ticket.owner = generation.owner = call
        self.scheduler.submit(ticket, self.now)
        return call

    def add_agents(self, number, seed=0, pauses=1.0, **options):
        def take_turn(turns):
            messages, output, pause = next(turns)
            self.send(
                messages,
                output,
                lambda: self.at(self.now + pauses * pause, take_turn, turns),
                **options,
            )

        for n in range(number):
            self.at(self.now + n / 10, take_turn, agent_turns(f"{seed}.{n}"))

    def run(self, until=inf, check=lambda: None):
        timers = self.scheduler.timers
        while (due := min(self._events[0][0] if self._events else inf, timers.next_due)) < until:
            self.now = max(due, self.now)
            if due == timers.next_due:
                self.scheduler.tick(self.now)
            else:
                *_, action, arguments = heappop(self._events)
                if action(*arguments) is False:
                    continue
            self._obey()
            check()
        return [call for call in self.calls if call.ended < inf]

    def _obey(self):
        self.scheduler.settle(self.now)
        while self.scheduler.commands:
            command = self.scheduler.commands.popleft()
            if isinstance(command, Start):
                call = command.lease.ticket.owner
                call.worker = int(command.lease.worker.name)
                self.engines[call.worker].waiting.append(call.generation)
                if call.worker not in self._stepping:
                    self._step(call.worker, [])
            elif isinstance(command, Refuse) and (then := command.ticket.owner.then):
                then()

    def _step(self, number, decoded):
        """Return False if the scheduler has not been told anything."""
        engine = self.engines[number]
        engine.end_step(decoded)
        news = [each for each in decoded if each.decoded == 1 or each.is_done]
        for generation in news:
            self._report(generation.owner, generation)
        seconds, decoding = engine.begin_step()
        self._stepping.discard(number)
        if engine.running:
            self._stepping.add(number)
            self.at(self.now + seconds, self._step, number, decoding)
        return bool(news)

    def _report(self, call, generation):
        lease = call.ticket.lease
        if generation.decoded == 1:
            call.first_token = self.now
            if self._streams:
                self.scheduler.caches.note_first_token(lease, self.now)
        if generation.is_done:
            call.ended = self.now
            counts = (generation.tokens, generation.cached) if self._usage else (None, None)
            lease.usage = Usage(*counts, generation.output)
            self.scheduler.finish(lease, OK, self.now)
            if call.then:
                call.then()


def hit_rate(calls):
    return sum(c.generation.cached for c in calls) / sum(c.generation.tokens for c in calls)
