"""Cut a taped box open along its seam."""
