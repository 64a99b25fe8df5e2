"""A short campaign, and proof that its checker can fail."""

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
    campaign.run(directory := tmp_path_factory.mktemp("chaos"), count=0, seed=1, plants=PLANTS)
    assert {promise for promise, _ in checker.check(directory).violations} == set(PLANTS)
