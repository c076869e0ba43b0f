"""Tensor ops as a service."""
