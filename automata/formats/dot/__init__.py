"""The DOT parser, and the native and third-party dialects."""
