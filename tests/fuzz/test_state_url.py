"""The URL of --state, whose password must never be shown."""

import traceback
from urllib.parse import quote

from hypothesis import example, given
from hypothesis import strategies as st

from snakeline.settings.address import Address
from snakeline.settings.errors import SetupError
from snakeline.settings.load import for_the_store
from snakeline.settings.state import StateUrl, parse_state_url
from tests.support.fuzzing import any_bytes, fuzz

SECRET = "hunter2"
WORDS = (*(bytes([mark]) for mark in b"/?#@:[]%&= \t"), b"%00", b"%3F", b"9" * 10, b"a" * 200)
FORMS = ["redis://:{}@host", "rediss://me:{}@[::1]:7000/1", "unix://:{}@/run/s?db=1", "{}@host"]

hosts = st.sampled_from(["host", "a-b.example", "10.0.0.1", "::1", "bücher.example"])
addresses = st.builds(Address, hosts, st.integers(1, 65535), tls=st.booleans()) | st.builds(
    Address, path=st.text("ab/.@?#% é", min_size=1, max_size=8).map("/run/".__add__)
)
states = st.builds(
    StateUrl, addresses, st.integers(0, 10**9 - 1), st.text(max_size=5), st.text(max_size=8)
)
marks = st.text("/?#@:[]%&=1 \u2100", max_size=3)


def written(state):
    address, user = state.address, f"{quote(state.user, '')}:{quote(state.password, '')}@"
    if address.path:
        return f"unix://{user}{quote(address.path)}?db={state.database}"
    return f"valkey{'s' * address.tls}://{user}{address.name}/{state.database}"


@fuzz
@given(states)
def test_a_url_is_read_as_it_was_written(state):
    assert parse_state_url(written(state)) == state


@fuzz
@given(any_bytes(states.map(lambda state: written(state).encode()), WORDS))
@example(b"redis://host/1234567890")
@example(b"redis://host/1?db=2")
@example(b"unix:///run/a%00b")
@example(b"unix:///run/a%3Fb")
@example(b"unix:relative")
@example(b"unix:///" + b"a" * 200)
@example(b"redis://:\xff@host")
def test_any_text_is_refused_or_gives_an_address_that_can_be_shown_and_used(data):
    text = data.decode(errors="surrogateescape")  # As the command line and variables are.
    try:
        state = parse_state_url(text)
    except ValueError as error:
        assert type(error) is ValueError and "write redis://" in str(error)
        return
    assert str(state).isprintable() and len(state.address.path.encode()) <= 103
    (state.user + state.password).encode()  # As they are sent.
    assert parse_state_url(str(state)) == StateUrl(state.address, state.database, "", "")


@fuzz
@given(st.integers(0, 10**12), st.none() | st.integers(0, 9), st.integers(0, 20))
@example(1234567890, None, 0)
@example(1, None, 9)
@example(1, 2, 0)
def test_no_other_database_is_used_than_the_one_named(number, other, zeros):
    try:
        state = parse_state_url(f"redis://h/{'0' * zeros}{number}" + f"?db={other}" * bool(other))
    except ValueError:
        assert other or zeros + len(str(number)) > 9
    else:
        assert state.database == number == (other or number)


@fuzz
@given(st.sampled_from(FORMS), marks, marks)
@example("unix://:{}@/run/s", "/", "")
@example("unix://:{}@/run/s", "@/", "")
def test_a_password_is_not_shown_even_if_it_was_not_encoded(form, before, after):
    url = form.format(before + SECRET + after)
    try:
        settings = for_the_store({"state": url}, {})
        shown = f"{settings.state} {settings!r}"
    except SetupError as error:
        shown = "".join(traceback.format_exception(error))
    assert SECRET not in shown
