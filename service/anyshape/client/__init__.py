"""The Python client. It loads neither Numba nor FastAPI."""
