"""What each command does. A module's function of the same name returns the exit status."""
