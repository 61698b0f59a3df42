"""Utile distinction memory (McCallum, 1993), for symbols and for sensor readings."""
