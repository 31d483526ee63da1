"""An unmodified Flower app on the simulated clock.

`session` runs the app's code, `deployment` times its messages, and `tape` stands between the two, so that a run
whose messages are known needs neither the app nor Flower.
"""
