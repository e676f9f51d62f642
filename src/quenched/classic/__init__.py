"""The classical models of the field, each with a finite-size twin."""
