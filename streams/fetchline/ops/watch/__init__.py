"""What a running worker shows: metrics, health, logs, alerts and the dashboard."""
