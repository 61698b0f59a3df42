"""Evolutionary search for finite-state controllers and recurrent policies."""
