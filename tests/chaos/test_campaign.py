"""A short campaign, and proof that its checker can fail."""

import re

import pytest

from tests.chaos import campaign, checker
from tests.chaos.planted import PLANTS


@pytest.mark.timeout(240)
def test_a_short_campaign_breaks_no_promise(tmp_path_factory):
    campaign.run(directory := tmp_path_factory.mktemp("chaos"), count=8, seed=1)
    verdict = checker.check(directory)
    assert verdict.violations == []
    for needed in ("served http", "served grpc", "served model", "acknowledged job"):
        assert verdict.counts[needed] > 20
    assert verdict.counts["starts that reached the cap on calls"] > 100


def test_the_checker_catches_planted_faults(tmp_path_factory):
    directory = tmp_path_factory.mktemp("chaos")
    campaign.run(directory, count=0, seed=1, plants=PLANTS, patience=0.5)
    violations = checker.check(directory).violations
    assert {promise for promise, _ in violations} == set(PLANTS)
    said = "\n".join(words for _, words in violations)
    for expected in (
        "dispatcher-0 served nothing while the store was away",
        "dispatcher-0 did not serve m",
        "failed for no reason.* failed to load",
        "failed for no reason.* without answering",
        "dispatcher-1 could use only [0-8] of 9 slots",
    ):
        assert re.search(expected, said), said
