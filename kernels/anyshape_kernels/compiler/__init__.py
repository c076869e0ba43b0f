"""Passes from a primitive graph to loops over buffers. They know no target."""
