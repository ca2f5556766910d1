"""From bytes to a verdict and formats. No I/O."""
