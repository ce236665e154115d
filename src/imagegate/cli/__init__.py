"""The command line: flags in, one call of a workflow, one result printed."""
