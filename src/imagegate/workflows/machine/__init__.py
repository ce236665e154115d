"""Setting up and cleaning the machine that imagegate runs on."""
