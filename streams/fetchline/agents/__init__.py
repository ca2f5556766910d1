"""The Faust app, its agents and the wiring of a worker."""
