"""Running the pinned compiler, on the host or in a container."""
