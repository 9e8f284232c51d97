"""Pictures: the live view of a run, and the HTML report."""
