"""A real model: all-MiniLM-L6-v2 on ONNX Runtime."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

from snakeline import connect

EXAMPLE = Path(__file__).parents[2] / "examples" / "embeddings"
TEXTS = [f"Text {number} is {'rather ' * (number % 9)}short. Größe: 大" for number in range(96)]
TEXTS += ["", "word " * 1000]


def test_served_vectors_are_those_of_a_direct_call(snakeline):
    model = runpy.run_path(str(EXAMPLE / "embedder.py"))["Embedder"]()
    direct = np.stack([model.embed([text])[0] for text in TEXTS])
    assert direct.shape == (len(TEXTS), 384)
    running = snakeline("serve", "embedder:Embedder", "-n", 2, cwd=EXAMPLE)

    served = np.stack(list(connect(running.url).embed.map(TEXTS)))
    assert served.dtype == np.float32
    np.testing.assert_allclose(served, direct, atol=1e-5)
    as_json = running.http.post("/embed", json={"text": TEXTS[5]}).json()
    np.testing.assert_allclose(as_json, direct[5], atol=1e-5)
    assert running.http.post("/embed", json={"text": 5}).json()["fields"].keys() == {"text"}


def test_the_search_finds_the_text_of_like_meaning():
    search = [sys.executable, EXAMPLE / "search.py", "How do I bake bread?"]
    assert "Knead the dough" in subprocess.check_output(search, text=True)
