"""Benchmarks as JSON-LD checkpoints, in the format of biocypher/karenina. Loading one runs none of its code."""

from karenina.storage.checkpoint.reader import load_checkpoint
from karenina.storage.checkpoint.writer import save_checkpoint

__all__ = ["load_checkpoint", "save_checkpoint"]
