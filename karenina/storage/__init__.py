"""Checkpoints, presets, journals and exports, in a folder or an object store."""
