"""Sticky sessions, where servers take turns on a card."""

from tests.support.rack import ONE_CARD, table
from tests.support.visitor import Visitor


def test_a_session_has_its_models_server_started_again(up, rack):
    browser = Visitor(up(ONE_CARD, 'sticky = "cookie"\n', table("a", 20), table("b", 20)))
    for name in "aba":
        assert browser.worker_of("POST", "/v1/chat/completions", json={"model": name})[0] == name
    assert rack.starts == ["a", "b", "a"] and len(browser.cookies) == 2
