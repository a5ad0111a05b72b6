"""File names and URLs, safe writes, object stores and images."""
