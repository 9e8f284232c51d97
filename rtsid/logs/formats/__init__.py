"""Files that other programs write, each read through its own library."""
