"""What the checks' probes share. It runs inside the image: standard library only, Python 3.10 and later."""
