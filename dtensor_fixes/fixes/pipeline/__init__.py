"""A pipeline schedule gives other gradients than one device would, or fails on a stage that one device runs."""
