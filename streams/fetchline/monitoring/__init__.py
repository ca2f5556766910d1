"""A running worker's logs, metrics, health checks, alert webhook and dashboard."""
