"""Where one variant's images lie, and which keys count there."""

import contextlib
from functools import cached_property
from typing import Any

from imagegate import console
from imagegate.attest import keys, reading
from imagegate.attest.records import Trust, now, short
from imagegate.attest.store import AttestationStore
from imagegate.channels import embedded_host, namespace
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, Reason, Refused, Unavailable
from imagegate.gate.reasons import DISTRUST
from imagegate.host import git
from imagegate.reference import DIGEST_START, Reference, checked_digest_start, checked_tag
from imagegate.registry import embedded
from imagegate.registry.manifests import Manifest


class NothingPushed(BadInput):
    """The embedded registry has never run, and is not started just to show that it is empty."""


class RegistrySession:
    """The registries and keys of one variant. A `channel` of None is its home, where it is pushed and verified."""

    def __init__(self, repository: Repository, variant: str, *, pushes: bool = False) -> None:
        repository.variant_path(variant)
        self.repository = repository
        self.variant = variant
        self.config = repository.config()
        self._pushes = pushes
        self._has_warned = False
        self._stores: dict[str | None, AttestationStore] = {}

    def registry(self, channel: str | None) -> str | None:
        """Returns the registry that holds the channel, or None for the embedded one."""
        named = (channel and self.config.channel(channel).registry) or self.config.registry
        return named.rstrip("/") if named else None

    @property
    def places(self) -> list[str | None]:
        """One channel for each registry, with None for the home first."""
        first: dict[str | None, str | None] = {}
        for channel in (None, *self.config.channels):
            first.setdefault(self.registry(channel), channel)
        return list(first.values())

    @property
    def home(self) -> AttestationStore:
        """The store that images are pushed to."""
        return self.store(None)

    def store(self, channel: str | None) -> AttestationStore:
        """Returns the store that holds the channel."""
        registry = self.registry(channel)
        if registry not in self._stores:
            repository = Reference.parse(f"{registry or self._embedded_registry()}/{self.variant}")
            self._stores[registry] = AttestationStore(repository, self.variant)
        return self._stores[registry]

    def stores_in_reach(self) -> list[AttestationStore]:
        """Returns every registry's store that answers, for what must not wait for one that is down."""
        stores = []
        for place in self.places:
            with contextlib.suppress(Unavailable, NothingPushed):
                store = self.store(place)
                store.every_entry()
                stores.append(store)
        return stores

    def _embedded_registry(self) -> str:
        root = self.repository.root
        if not self._pushes and not embedded.was_ever_started():
            raise NothingPushed(
                "nothing has been pushed to the embedded registry",
                remedy=f"Run: invoke release --variant={self.variant}   (or set `registry:` in imagegate.yaml)",
            )
        host = embedded_host.start()
        return f"{host}/{namespace.claim(root) if self._pushes else namespace.find(root)}"

    def find(self, name: str) -> Manifest | None:
        """Returns the image that a digest, a channel or a version tag stands for, or None."""
        if ":" in name:
            return self._by_digest(name)
        found = self.store(name if name in self.config.channels else None).client.manifest(checked_tag(name))
        return found or (self._by_digest(name) if DIGEST_START.fullmatch(name) else None)

    def _by_digest(self, text: str) -> Manifest | None:
        """By a digest, or by as much of it as the commands print, or by the ID that an engine had for the image."""
        store, start = self.home, checked_digest_start(text)
        builds = reading.builds_of_image(store, start, self.keyring(None))
        if builds and not builds[-1].digest.startswith(start):
            console.note(f"{short(start)} is an image ID. That image was pushed as {builds[-1].digest}.")
            return store.client.manifest(builds[-1].digest)
        digests = [start] if len(start) == len("sha256:") + 64 else store.subjects_starting(start)
        if len(digests) > 1:
            raise BadInput(
                f"{text} is the start of several digests", details=digests, remedy="Give all of one."
            )
        return store.client.manifest(digests[0]) if digests else None

    def require(self, name: str) -> Manifest:
        """Returns the image that `find` does, or raises BadInput."""
        if found := self.find(name):
            return found
        versions = [tag for tag in self.home.tags if not tag.startswith(("_", "sha256-"))]
        raise BadInput(
            f"{self.home.repository} has no {name}",
            details=[f"its tags: {', '.join(versions[-20:])}"] if versions else [],
            remedy=(
                "If that is an image ID, its image was never pushed. " if DIGEST_START.fullmatch(name) else ""
            )
            + f"Correct it, or push the image: invoke push --variant={self.variant} --tag=TAG",
        )

    @cached_property
    def _repository_keys(self) -> keys.Keyring:
        return keys.read_keyring(self.repository.root / "pins" / "keys", self.config.keys)

    def keyring(self, channel: str | None) -> keys.Keyring:
        """Returns the keys by which this channel judges, wherever the records lie."""
        local = keys.local_signer() if self.config.registry is None else None
        if local is None:
            return self._repository_keys
        trust: Trust = "trusted" if self.registry(channel) is None else "local"
        return {local.id: keys.Key(keys.LOCAL_NAME, local.public, trust), **self._repository_keys}

    def authorship(self, digest: str) -> dict[str, Any]:
        """Returns the fields that every record but evidence starts with, for one that is made now."""
        return {"variant": self.variant, "digest": digest, "at": now(), "by": git.actor(self.repository.root)}

    def can_sign(self, channel: str | None) -> bool:
        """Returns whether this machine has a key for the channel's registry."""
        return self.registry(channel) is None or keys.configured_signer() is not None

    def require_key(self, channel: str | None) -> None:
        """Raises BadInput unless this machine has a key for the channel's registry."""
        if not self.can_sign(channel):
            raise BadInput(
                f"{keys.KEY_VARIABLE} is not set, and what goes to {self.registry(channel)} must be signed",
                remedy=f"Set it to your private key's file. To make one: {keys.KEYGEN}",
            )

    def signer(self, channel: str | None) -> keys.Signer:
        """Returns the key that signs evidence. One that is not trusted yet may: it counts from the day that it is."""
        signer = self._signer(channel)
        if (doubt := self._doubt(signer, channel)) and not self._has_warned:
            self._has_warned = True
            console.warn(f"{doubt.message}, so the gate will not count it. To mend that: {doubt.remedy}")
        return signer

    def trusted_signer(self, channel: str | None) -> keys.Signer:
        """Returns the key that signs decisions, or raises Refused, since they would be void under an untrusted one."""
        signer = self._signer(channel)
        if doubt := self._doubt(signer, channel):
            raise Refused(f"{keys.KEY_VARIABLE} is not a trusted key", [doubt])
        return signer

    def _signer(self, channel: str | None) -> keys.Signer:
        self.require_key(channel)
        return keys.configured_signer() or keys.ensure_local_signer()

    def _doubt(self, signer: keys.Signer, channel: str | None) -> Reason | None:
        key = self.keyring(channel).get(signer.id)
        trust = key.trust_at(now()) if key else "unknown"
        if trust == "trusted":
            return None
        code, words = DISTRUST[trust]
        message = f"what this command writes {words.format(key=key.name if key else keys.KEY_VARIABLE)}"
        return Reason(code, None, message, f"put its public half in pins/keys/, or make a key: {keys.KEYGEN}")
