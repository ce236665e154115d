"""One module for each thing that a user does. Each returns a typed result."""
