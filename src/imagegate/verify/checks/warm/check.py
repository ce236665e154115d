"""`check: warm`."""

import posixpath
import re
from collections import Counter

from msgspec import structs

from imagegate.config.stages import CHECKS
from imagegate.image.native import caches
from imagegate.verify.checks.service.check import ServiceCheck
from imagegate.verify.evidence import Finding
from imagegate.verify.executors.protocol import Probe, Server

# What compilers leave, wherever their caches are. The driver's own compiles of PTX have no suffix.
_COMPILED = re.compile(rf"\.(cubin|hsaco|ptx|so|o)$|(/ComputeCache|^{caches.FOLDER}/driver)/.+/")
_SHOWN = 5


class Exercise(ServiceCheck):
    """Starts the server of a `warm` stage and sends its requests, whatever that compiles."""

    def probe(self, **more: object) -> Probe:
        """Returns the call of the `service` stage's client."""
        return Probe(f"{CHECKS}.service.probe", self.request() | more)


class WarmCheck(Exercise):
    """Compares the files of the server's container before its first request and after its last."""

    def _exercise(self, server: Server) -> Finding:
        waiting = structs.replace(self.stage, requests=(), min_requests_per_second=None)
        healthy = Exercise(waiting, self.variant)._exercise(server)
        if healthy.result != "passed":
            return healthy
        before = server.written_files()
        finding = super()._exercise(server)
        # Its start-up ended during the first call.
        later = tuple(each for each in finding.measurements if each.name != "start-up")
        finding = structs.replace(finding, measurements=(*healthy.measurements, *later))
        if finding.result != "passed":
            return finding
        if compiled := sorted(filter(_COMPILED.search, server.written_files() - before)):
            return Finding(result="failed", summary=self._refusal(compiled), log="\n".join(compiled))
        return structs.replace(finding, summary=f"{finding.summary}, with no compile")

    def _refusal(self, compiled: list[str]) -> str:
        names = Counter(map(posixpath.basename, compiled))
        more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
        setting = "" if self.variant.config.compile_caches else "set `compile_caches: true`, and "
        return (
            f"the server compiled while it served: {', '.join(list(names)[:_SHOWN])}{more}\n"
            f"To ship those, {setting}run on this device: invoke warm-up {self.variant.flags}"
        )
