"""`resolve`, `identify`, `export` and `import`: what happens to a release after the gate."""
