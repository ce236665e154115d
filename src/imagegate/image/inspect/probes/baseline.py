"""Lists a base's distributions and driver libraries, in whichever environment or folder they lie."""

import os
import sys
from typing import Any

from imagegate.image.inspect.probes import distributions, drivers, folders


def run(request: dict[str, Any]) -> dict[str, Any]:
    """Returns what `image.inspect.baseline` makes a `Baseline` of."""
    sites, copies = list(sys.path), set()
    for folder, names in folders.walk(into_sites=True):
        # Below a site folder, metadata is that of a vendored copy, which no search path shows.
        is_vendored = any(f"/{site}/" in folder for site in folders.SITE_FOLDERS)
        if not is_vendored and any(name.endswith(distributions.METADATA_SUFFIXES) for name in names):
            sites.append(folder)
        libraries = (name for name in names if ".so" in name and drivers.is_driver(name, request["drivers"]))
        copies |= {os.path.realpath(os.path.join(folder, name)) for name in libraries}
    return {
        "environment": distributions.describe(sites, {}),
        "drivers": drivers.resolve(request["drivers"], request["env"]),
        "driver_files": {path: drivers.short_hash(path) for path in sorted(copies)},
    }
