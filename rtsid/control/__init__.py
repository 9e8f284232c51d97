"""The hook that the loop calls (`hook`), and the controllers that are built in.

`Track` and `MPC` (`track`) hand each sample to a `supervisor`. That drives the rig with `excitation/` until there is a
model, and from then on with `adaptive_mpc`, which is built on `mpc/`. `Excite` uses `excitation/` alone.
"""
