"""What every `Cluster` must do. A subclass has a fixture `cluster`, of `ROWS` in blocks that end at `ENDS`."""

import numpy as np

from gpu_kmeans.distributed.cluster import Cluster

ROWS, ENDS = np.arange(24.0).reshape(12, 2), [5, 12]


class ClusterSuite:
    def test_it_is_a_cluster(self, cluster):
        assert issubclass(type(cluster), Cluster)

    def test_results_come_in_block_order_whether_together_or_in_turn(self, cluster):
        def step(number, block, cache):
            return number, block[0].tolist(), block[1]

        expected = [(number, rows.tolist(), None) for number, rows in enumerate(np.split(ROWS, ENDS[:-1]))]
        assert cluster.sweep(step) == expected
        assert list(cluster.iter_results(step)) == expected

    def test_each_block_finds_what_it_cached(self, cluster):
        cluster.sweep(lambda number, block, cache: cache.update({7: block[0] + 1}))
        assert cluster.sweep(lambda number, block, cache: cache[7].tolist()) == [
            rows.tolist() for rows in np.split(ROWS + 1, ENDS[:-1])
        ]

    def test_a_returned_refusal_arrives_as_a_result(self, cluster):
        found = cluster.sweep(lambda number, block, cache: ValueError(f"block {number}"))
        assert list(map(str, found)) == ["block 0", "block 1"]
