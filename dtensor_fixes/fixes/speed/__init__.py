"""Where DTensor is right, but costs a job host time."""
