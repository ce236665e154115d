"""What runs in a pod under the Python of its image. Each file is sent as text, and imports no other of ours."""
