"""An op treats one rank's term of a pending reduction as the total."""
