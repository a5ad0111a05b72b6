"""Binary files that together hold one matrix, read a batch of rows at a time."""
