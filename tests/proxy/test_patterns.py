"""Routes such as `--bypass '/files/*'`, in which only * is special."""

import pytest

from snakeline.proxy.routing import PathSet


@pytest.mark.parametrize(
    ("pattern", "matches", "misses"),
    [
        ("/a/*", ["/a/", "/a/b/c"], ["/a", "/A/b", "/b/a/", "/a/../b", "/a/%2E./b"]),
        ("/*/x/*.png", ["/a/b/x/c.png", "//x/.png"], ["/x/c.png", "/a/x/c.png\n", "/a/x/cxpng"]),
        ("/ab*ba", ["/abba"], ["/aba"]),
        ("/a?/*", ["/a?/b"], ["/ab/b"]),
        ("/[ab]/[!c]*", ["/[ab]/[!c]d"], ["/a/d", "/[ab]/d"]),
        ("/[*]", ["/[]", "/[a]"], ["/*"]),
        # A pattern that backtracked would never finish this.
        ("/*a*a*a*a*a*a*b", ["/" + "a" * 60_000 + "b"], ["/" + "a" * 60_000]),
    ],
)
def test_a_star_stands_for_anything_and_all_else_for_itself(pattern, matches, misses):
    paths = PathSet([pattern])
    assert [path for path in matches + misses if path.encode() in paths] == matches
