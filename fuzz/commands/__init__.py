"""What each command does. A module has a function of its own name, which returns the exit status."""
