"""What a model is: its two kinds of dynamics, what it says of itself, and its stored form."""
