"""What is made of a log's columns: derived signals, summaries, hints and commands to play back."""
