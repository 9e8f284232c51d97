"""Excitation for identification, sized and timed to a rig of which nothing is known, and kept inside its ranges.

`open_loop` runs a `step_test`, and then `random_steps` or a `relay` on each input. `startup` aims that at the
set-points of `Track`. A rig that needs a controller gets `dither` instead. All times are in samples.
"""
