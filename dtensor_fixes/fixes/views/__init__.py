"""A write through a view is lost, or a reshape misplaces elements."""
