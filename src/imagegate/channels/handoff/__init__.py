"""A release on its way to deployment: whether it may run, and how it travels to another site."""
