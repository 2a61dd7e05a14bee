"""How close two texts are in meaning, by a sentence embedding model that runs in this process."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from karenina.exceptions import InputError, require

_PACKAGES = ("onnxruntime", "tokenizers", "huggingface_hub", "numpy")
# Where sentence-transformers cuts a text for all-MiniLM-L6-v2.
_MOST_TOKENS = 256
# Lanes already fill the cores.
_THREAD = ThreadPoolExecutor(1, thread_name_prefix="embeddings")


def check_embedder(name: str) -> None:
    """Load the model, fetching it if need be, or raise InputError."""
    _embedder(name)


def similarity(name: str, first: str, second: str) -> float:
    """The cosine of the texts' embeddings. It blocks, and raises InputError if the model cannot be loaded."""
    embed = _embedder(name)
    # Rounded, so that equal texts reach a threshold of 1.
    return round(float(embed(first) @ embed(second)), 6)


async def similarity_off_loop(name: str, first: str, second: str) -> float:
    return await asyncio.get_running_loop().run_in_executor(_THREAD, similarity, name, first, second)


@cache
def _embedder(name: str) -> Callable[[str], Any]:
    require("embeddings", "the embedding check or SemanticMatch", *_PACKAGES)
    try:
        embed = _load(*_files(name))
        embed("A model that loads may still want other inputs.")
    except Exception as error:  # ONNX Runtime's errors have no narrower base.
        raise InputError(
            f'The embedding model "{name}" cannot be loaded: {" ".join(str(error).split())}\n'
            "Set embedding_check_model (--embedding-model) to a sentence-transformers name, or to a Hugging Face id "
            "or a folder that has tokenizer.json and onnx/model.onnx."
        ) from error
    return embed


def _files(name: str) -> tuple[str, str]:
    """The paths of the tokenizer and the weights."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        weights = folder / "model.onnx"
        return str(folder / "tokenizer.json"), str(weights if weights.exists() else folder / "onnx" / "model.onnx")
    if name.startswith(("/", ".", "~")):
        raise FileNotFoundError("there is no such folder")
    # Xenova publishes the sentence-transformers models as ONNX, under the same names.
    repository = name if "/" in name else f"Xenova/{name}"
    return _from_hub(repository, "tokenizer.json"), _from_hub(repository, "onnx/model.onnx")


def _from_hub(repository: str, file: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # Given a cached file, hf_hub_download would still ask the hub for a newer one.
    cached = try_to_load_from_cache(repository, file)
    return cached if isinstance(cached, str) else hf_hub_download(repository, file)


def _load(tokenizer_path: str, weights_path: str) -> Callable[[str], Any]:
    """A function from a text to its embedding, of length 1."""
    # Unless told before it is imported, ONNX Runtime reports its use to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import numpy as np
    import onnxruntime  # type: ignore[import-untyped]
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(tokenizer_path).compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(weights_path, options, providers=["CPUExecutionProvider"])
    wanted = [item.name for item in session.get_inputs()]

    @lru_cache(maxsize=1024)  # A ground truth recurs in every row of its question.
    def embed(text: str) -> Any:
        # The tokenizer refuses lone surrogates.
        tokens = tokenizer.encode(
            text.encode(errors="replace").decode(), padding=None, truncation=Truncation(_MOST_TOKENS)
        )
        given = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        states = session.run(None, {key: np.array([given[key]], dtype=np.int64) for key in wanted})[0]
        mean = states[0].mean(axis=0, dtype=np.float64)
        return mean / np.linalg.norm(mean)

    return embed
