"""SGD on the square loss at finite sizes, by recursions that need no sampling."""
