"""Releasing on a host that has no network, no engine and no base image."""
