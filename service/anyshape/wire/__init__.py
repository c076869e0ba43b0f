"""Tensors as bytes and as JSON. `safetensors` serves clients too, so this package imports nothing."""
