"""Reading ELF files, and working out what glibc's loader would do with them."""
