"""Buffers, plans and the engine that runs them."""
