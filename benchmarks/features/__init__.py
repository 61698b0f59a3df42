"""The jobs that run_all.py times. Each group's module registers its jobs in `FEATURES`."""
