"""The schema of a scenario, reading one, its sweep, and resolving it to a run."""
