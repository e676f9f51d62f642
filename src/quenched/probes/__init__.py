"""What users' functions turn out to be like when tried: convex, kinked or symmetric."""
