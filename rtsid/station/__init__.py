"""The process through which a run is watched and steered: its socket, and with `--serve` its page."""
