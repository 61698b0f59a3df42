"""Lifted STRIPS operators: induction from transitions, planning and PDDL output."""
