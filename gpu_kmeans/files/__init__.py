"""File names, safe writes and images."""
