"""The planned operators. Each has a class for its plans, and a function that keeps its own."""
