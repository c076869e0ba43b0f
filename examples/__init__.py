"""Programs that use an anyshape server through its client. Run each as `python -m examples.NAME`."""
