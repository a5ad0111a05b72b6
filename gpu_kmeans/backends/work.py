"""The size of a job, for the rules that choose a device or an algorithm. It depends on the shape alone."""

ROW_OVERHEAD = 8  # comparing a row with a centre costs about as much as this many more columns


def assignment_work(n_rows: int, n_features: int, k: int) -> int:
    return n_rows * (n_features + ROW_OVERHEAD) * k
