"""Online regression: recursive least squares and incremental model trees."""
