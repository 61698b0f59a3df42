"""Regular languages as tables: NFAs, regular expressions, and counts of words."""
