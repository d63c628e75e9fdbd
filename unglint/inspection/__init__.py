"""The single path from a capture and a recipe to a verdict."""
