"""The failure drill, and the sites and mock providers that it runs against."""
