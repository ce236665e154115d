"""The code that runs beside a script, inside the image."""
