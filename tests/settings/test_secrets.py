"""${NAME} in keys, tokens and the store's URL."""

import pytest

from snakeline.settings import load
from snakeline.settings.errors import SetupError

ENVIRON = {
    "KEY": "SECRET,with=signs==\n",
    "PADDED": "=SECRET",
    "ENTRY": "c:low=SECRET=3",
    "NESTED": "SECRET${KEY}",
    "PASSWORD": "SECRET/?#@%41:",
    "URL": "redis://:SECRET%2F@store",
    "SPACED": "SECRET KEY",
    "EMPTY": " ",
    "HOME": "/home/me",
}


@pytest.fixture
def read(tmp_path):
    def read(lines, flags=None):
        (tmp_path / "file").write_text(f"{lines}\n[pools.a]\npull = true")
        return load.from_file(tmp_path / "file", flags or {}, ENVIRON)

    return read


def test_a_variable_is_one_whole_value(read):
    settings = read("""
        api_key = "${KEY}, plain$one, ${NESTED}"
        tenant_key = ["a=x${KEY}", "b:high=${PADDED}", "${ENTRY}"]
        admin_token = "${KEY}"
        pull_token = "${PADDED}"
    """)
    assert [(key.tenant, key.secret.get_secret_value()) for key in settings.server.caller_keys] == [
        ("key-1", "SECRET,with=signs=="),
        ("key-2", "plain$one"),
        ("key-3", "SECRET${KEY}"),
        ("a", "xSECRET,with=signs=="),
        ("b", "=SECRET"),
        ("c", "SECRET=3"),
    ]
    assert settings.server.admin_token.get_secret_value() == "SECRET,with=signs=="
    assert settings.pools["a"].pull_token.get_secret_value() == "=SECRET"
    assert settings.secret_variables == {"KEY", "NESTED", "PADDED", "ENTRY"}
    assert "SECRET" not in repr(settings)


@pytest.mark.parametrize(
    ("written", "shown", "password", "withheld"),
    [
        ("redis://me:${PASSWORD}@store", "redis://store:6379/0", ENVIRON["PASSWORD"], {"PASSWORD"}),
        ("${URL}", "redis://store:6379/0", "SECRET/", {"URL"}),
        ("unix://${HOME}/store.sock", "unix:///home/me/store.sock", "", set()),
    ],
)
def test_the_stores_url(read, written, shown, password, withheld):
    settings = read(f'state = "{written}"')
    assert (str(settings.server.state), settings.server.state.password) == (shown, password)
    assert settings.secret_variables == withheld


def test_a_secret_that_the_shell_filled_in_is_found_by_its_value():
    holding = {
        "KEY": "a+key+%41==",
        "KEYS": "dev, a+key+%41==",
        "ENTRY": "a:low=tenants-key",
        "TOKEN": "admins-token\n",
        "URL": "redis://:pass%2Fword@store",
    }
    others = {"STAGE": "dev", "PATH": "/opt/admins-token/bin", "CACHE": "redis://store"}
    flags = {"api_key": [holding["KEYS"]], "tenant_key": [holding["ENTRY"]]}
    flags |= {"admin_token": holding["TOKEN"], "state": holding["URL"]}
    settings = load.for_one_pool("run", ["server"], flags, holding | others)
    assert settings.secret_variables == holding.keys()


def test_a_key_that_a_flag_overrides_is_still_a_secret(read):
    assert read('api_key = "${KEY}"', {"api_key": ["${PADDED}"]}).secret_variables == {
        "KEY",
        "PADDED",
    }


@pytest.mark.parametrize(
    "setting",
    ['api_key = ["ok", "{}"]', 'tenant_key.a = "{}"', 'admin_token = "{}"', 'pull_token = "{}"'],
)
@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("SECRET${UNSET}", "the variable UNSET is not set"),
        ("SECRET${EMPTY}", "the variable EMPTY is empty"),
        ("${SPACED}", "without spaces"),
        ("${KEY:-SECRET}", r"write \$\{NAME\}"),
        ("${KEY", r"write \$\{NAME\}"),
        ("$KEY", r"write \$\{NAME\}"),
        ("$(KEY)", r"write \$\{NAME\}"),
    ],
)
def test_a_variable_that_gives_no_key_is_an_error_that_shows_none(read, setting, written, words):
    with pytest.raises(SetupError, match=words) as raised:
        read(setting.format(written))
    assert "SECRET" not in str(raised.value)


def test_an_unset_password_is_an_error(read):
    with pytest.raises(SetupError, match="state: the variable UNSET is not set"):
        read('state = "redis://:${UNSET}@store"')
