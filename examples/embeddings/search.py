"""Find the text that is nearest in meaning to a question, with no server to start.

python search.py "Why is my GPU idle?"
"""

import sys

import numpy as np
from embedder import Embedder

import snakeline

TEXTS = [
    "Knead the dough for ten minutes, and let it rise overnight.",
    "The graphics card sits unused while requests pile up elsewhere.",
    "The last train to the coast leaves at nine.",
    "Prune roses in late winter, before the buds break.",
]

question = " ".join(sys.argv[1:]) or "Why is my GPU idle?"
with snakeline.Pool(Embedder, workers=2) as pool:
    vectors = np.stack(list(pool.embed.map(TEXTS, progress=True)))
    likeness = vectors @ pool.embed(question)
print(f"{likeness.max():.2f}  {TEXTS[likeness.argmax()]}")
