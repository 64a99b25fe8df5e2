"""A prompt is keyed on what the server caches, and its answer's counts are found in any form."""

import pytest

from tests.support.engine_rig import prompt_of

TEXT = "Some words. " * 200


def goes_on_from(later, earlier):
    return earlier.key in dict(later.ends) and later.blocks[: len(earlier.blocks)] == earlier.blocks


def test_a_billing_line_and_moving_cache_marks_change_no_key():
    mark = {"cache_control": {"type": "ephemeral"}}

    def turn(number, *messages):
        billing = {"type": "text", "text": f"x-anthropic-billing-header: cch={number}f00;"}
        system = [billing, {"type": "text", "text": TEXT} | (mark if number else {})]
        tools = [{"name": "read", "input_schema": {"type": "object"}} | ({} if number else mark)]
        return prompt_of(b"/v1/messages", system=system, tools=tools, messages=messages)

    first = turn(0, {"role": "user", "content": [{"type": "text", "text": TEXT} | mark]})
    second = turn(
        1,
        {"role": "user", "content": TEXT},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "input": {"a": [1]}}]},
        {"role": "user", "content": [{"type": "tool_result", "content": "ok"} | mark]},
    )
    assert goes_on_from(second, first) and second.opening == first.key


def test_an_answer_that_is_echoed_with_empty_fields_is_the_same_answer():
    plain = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    echoed = [plain[0], plain[1] | {"refusal": None, "tool_calls": []}]
    assert prompt_of(messages=plain).key == prompt_of(messages=echoed).key


@pytest.mark.parametrize("salt", ["model", "cache_salt", "lora_path", "extra_key", "tools"])
def test_what_gives_the_same_text_another_cache_gives_it_other_keys(salt):
    assert prompt_of(prompt=TEXT, **{salt: "a"}).blocks[0] != prompt_of(prompt=TEXT).blocks[0]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (b"/generate", {"text": TEXT, "sampling_params": {"max_new_tokens": 6}}),
        (b"/generate", {"inputs": TEXT, "parameters": {"max_new_tokens": 6}}),
        (b"/api/generate", {"prompt": TEXT, "options": {"num_predict": 6}}),
        (b"/completion", {"prompt": TEXT, "n_predict": 6}),
        (b"/v1/completions", {"prompt": TEXT, "max_tokens": 3, "n": 2}),
        (b"/v1/responses", {"input": TEXT, "max_output_tokens": 6}),
    ],
)
def test_each_servers_prompt_and_limit_are_found(path, fields):
    prompt = prompt_of(path, **fields)
    assert (prompt.size, prompt.most_output, prompt.is_tokenized) == (len(TEXT), 6, False)


def test_token_ids_are_counted_exactly_and_what_is_embedded_is_no_prompt():
    for ids in ([7] * 20_000, [[7] * 10_000] * 2):
        prompt = prompt_of(b"/generate", input_ids=ids)
        assert (prompt.size, prompt.is_tokenized) == (80_000, True)
    assert prompt_of(b"/v1/embeddings", input=TEXT) is None


@pytest.mark.parametrize("limit", [-1, 0, True, 1.5, "9", None, {}])
def test_a_limit_that_is_no_count_is_no_limit(limit):
    assert prompt_of(prompt=TEXT, max_tokens=limit, options=limit, n=limit).most_output == 0


def test_a_picture_is_not_counted_as_text_but_tells_prompts_apart():
    def with_picture(data):
        part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        return prompt_of(messages=[{"role": "user", "content": [part]}])

    first, second = with_picture("A" * 10**6), with_picture("A" * 10**6 + "B")
    assert first.size == second.size < 5000 and first.key != second.key
