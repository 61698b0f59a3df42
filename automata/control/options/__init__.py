"""Temporally extended actions, and the agent that learns over them."""
