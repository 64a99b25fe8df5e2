"""Which requests count as alike: by their routes, whatever ids those hold, and their sizes."""

import pytest

from snakeline.proxy.inspection import OTHER, Facts
from snakeline.proxy.tickets import _size_of, template_of
from snakeline.wire.message import Request


@pytest.mark.parametrize(
    ("path", "template"),
    [
        (b"/models/17/predict", b"/models/*/predict"),
        (b"/items/1/2", b"/items/*/*"),
        (b"/status/0b1f6c1e-6f0a-4c7e-9d55-3a2b1c0d9e8f", b"/status/*"),
        (b"/v2/models/resnet50/infer", b"/v2/models/resnet50/infer"),
        (b"/face/2d", b"/face/2d"),
    ],
)
def test_numbers_and_uuids_are_ids_but_names_are_not(path, template):
    assert template_of(path)[0] == template


def test_paths_with_different_ids_keep_their_own_costs():
    assert template_of(b"/models/1/predict")[1] != template_of(b"/models/2/predict")[1]


@pytest.mark.parametrize(
    ("stated", "size"), [(b"5000000", 5_000_000), (b"1", 70), (b"-1", 70), (b"9" * 20, 70)]
)
def test_a_call_whose_arguments_are_in_shared_memory_has_their_size(stated, size):
    request, facts = Request(b"/predict"), Facts(OTHER, 70)
    request.noted[b"snakeline-size"], facts.is_method = stated, True
    assert _size_of(request, facts) == size
