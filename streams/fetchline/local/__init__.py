"""What runs on one machine: the local broker, demo sites and mock providers."""
