"""Ops, their compiler and the runtime. Nothing here knows HTTP."""
