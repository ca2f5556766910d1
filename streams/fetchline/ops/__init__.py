"""What operators see and do: queries, reports, metrics, alerts and the dashboard."""
