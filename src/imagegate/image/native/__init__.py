"""What compiling native code for an image needs of it: its torch, its headers, and a builder."""
