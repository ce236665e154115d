"""The kinds of check: one folder for each, with its `settings.py`, its `check.py` and any `probes/`.

Reading image.yaml imports this module and each `settings.py`, so those import nothing but configuration.
"""

# The only list of the kinds, in the order in which the reference shows them.
KINDS = (
    "files",
    "imports",
    "ptx",
    "script",
    "service",
    "host",
    "libraries",
    "modules",
    "flags",
    "package",
)
