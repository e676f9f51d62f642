"""Posterior moments of the weights and of the teacher's field, and message passing on them."""
