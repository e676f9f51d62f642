"""The data at one finite dimension: a drawn teacher, its samples, and the grading of students."""
