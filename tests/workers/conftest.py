from contextlib import ExitStack, closing

import pytest

from tests.support.llm_standin import LlmStandIn


@pytest.fixture
def llm(gates):
    """Makes stand-ins for LLM servers."""
    with ExitStack() as stack:
        yield lambda *kind, **options: stack.enter_context(
            closing(LlmStandIn(gates, *kind, **options))
        )
