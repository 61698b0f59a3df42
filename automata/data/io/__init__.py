"""Readers and writers of traces, labelled words and event logs."""
