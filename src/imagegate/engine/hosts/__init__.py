"""Where an engine runs: a Docker context, an SSH host, or a private daemon."""
