"""The kinds of edit that change a file in place."""
