"""Tensors cut over a mesh of ranks: their layouts, the cheapest plan for a program, and each rank's part in it."""
