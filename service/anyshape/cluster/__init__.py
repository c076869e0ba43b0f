"""Sharded tensors: their pieces, the ranks that hold them, and the requests that use them."""
