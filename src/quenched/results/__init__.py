"""Labelled results: building, storing, comparing and plotting them."""
