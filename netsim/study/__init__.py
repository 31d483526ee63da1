"""The points of a sweep, the workers that run them, one run, and the audit of the formula."""
