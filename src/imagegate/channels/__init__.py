"""Pushing, promotion, rollback, history and status: the I/O around the gate."""
