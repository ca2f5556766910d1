"""The Faust app: its two agents, its assignor and the parts of Faust that it replaces."""
