"""Code that runs inside an image: standard library only, Python 3.10 and later."""
