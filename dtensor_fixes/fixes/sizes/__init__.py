"""Programs with dynamic or data-dependent sizes do not compile."""
