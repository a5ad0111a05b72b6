"""Embed sentences from the standard library's docstrings, for `python -m benchmarks --embeddings FILE`.

It needs the sentence-transformers package, which downloads the model from Hugging Face.
"""

import argparse
import ast
import random
import re
import sysconfig
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = range(4, 41)  # Shorter ones are headings, and longer ones are listings.


def _docstrings(path: Path) -> Iterator[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # Python's own tests hold files that are broken on purpose.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield ast.get_docstring(node) or ""


def sentences(folder: Path, most: int) -> list[str]:
    """Distinct sentences from the docstrings under `folder`, shuffled the same way each time."""
    found = {
        " ".join(sentence.split())
        for path in folder.rglob("*.py")
        if not {"site-packages", "dist-packages"} & set(path.relative_to(folder).parts)
        for text in _docstrings(path)
        for sentence in re.split(r"(?<=[.?!])\s+|\n\s*\n", text)
        if len(sentence.split()) in WORDS
    }
    return random.Random(0).sample(sorted(found), min(most, len(found)))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks embed", description=__doc__)
    parser.add_argument("output", type=Path, help="the .npy file to write")
    parser.add_argument("--sentences", type=int, default=20_000, help="the most to embed")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    options = parser.parse_args(arguments)
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        parser.error("this needs: pip install sentence-transformers")

    texts = sentences(Path(sysconfig.get_path("stdlib")), options.sentences)
    vectors = SentenceTransformer(options.model).encode(texts, batch_size=64)
    np.save(options.output, vectors)
    print(f"{len(texts):,} sentences x {vectors.shape[1]} in {options.output}")
