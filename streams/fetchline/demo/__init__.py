"""The failure drill, the watched manual, and the sites and mock providers that they run against."""
