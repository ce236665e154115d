"""Reading what the registry and this machine know of one image, and attaching more."""
