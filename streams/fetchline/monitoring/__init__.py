"""What a running worker shows: logs, metrics, health, the webhook and the dashboard."""
