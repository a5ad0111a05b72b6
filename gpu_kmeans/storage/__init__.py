"""What is kept on disk: model files and checkpoints."""
