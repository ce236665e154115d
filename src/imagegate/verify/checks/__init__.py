"""The kinds of check: a folder for each, with `settings.py`, `check.py` and, to run in the image, `probe.py`.

Reading image.yaml imports this module and each `settings.py`, so those import nothing but configuration.
"""

# The only list of the kinds, in the order in which the reference shows them.
KINDS = (
    "files",
    "imports",
    "ptx",
    "triton",
    "script",
    "serving",
    "service",
    "warm",
    "host",
    "libraries",
    "modules",
    "flags",
    "package",
)
