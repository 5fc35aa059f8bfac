"""Views and reshapes, and writes through them."""
