"""Dynamic and data-dependent sizes in meta kernels and graph passes."""
