"""A cluster that is a loop in this process."""

import pickle

import numpy as np
from joblib.externals.loky.backend.reduction import dumps

CUTS = [0, 1, 130, 130, 420, 600]  # empty, tiny and uneven blocks


class Loop:
    """Steps and results are pickled. A block's steps go to one of `n_caches` at random, which may lose its memory."""

    def __init__(self, X, weights=None, cuts=CUTS, n_caches=1, forgetting=0.0):
        spans = [slice(start, stop) for start, stop in zip([0, *cuts], cuts, strict=False)]
        self.blocks = [(X[span], None if weights is None else weights[span]) for span in spans]
        self.caches = [[{} for _ in range(n_caches)] for _ in spans]
        self.forgetting, self.rng = forgetting, np.random.default_rng(0)
        self.traffic, self.most_held = [], 0

    def sweep(self, step):
        sent, results = dumps(step), []
        for number, block in enumerate(self.blocks):
            cache = self.rng.choice(self.caches[number])
            if self.rng.random() < self.forgetting:
                cache.clear()
            results.append(pickle.dumps(pickle.loads(sent)(number, block, cache)))
            self.most_held = max(self.most_held, len(cache))
        self.traffic.append(len(sent) + sum(map(len, results)))
        return [pickle.loads(result) for result in results]

    def iter_results(self, step):
        return iter(self.sweep(step))

    def close(self):
        self.caches = None
