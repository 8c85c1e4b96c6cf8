"""What goes to the machines: the user's code, its packages, and the trainer's image."""
