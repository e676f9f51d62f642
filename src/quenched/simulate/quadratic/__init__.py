"""SGD on the square loss at finite sizes, on real samples."""
