"""Replays the three launches of an iteration. On a small job, the Python between them would take most of the time."""

from gpu_kmeans.backends.cpu.arguments import SLOT_WORDS, Replay
from gpu_kmeans.backends.cpu.memory import run_job
from gpu_kmeans.backends.cpu.simd import compiled


@compiled
def replay(task: int, plan: Replay) -> None:
    """Kernel: iterate as `lloyd` does, to the bit. It returns before an update that leaves a cluster empty."""
    n_segments, k = plan.n_segments, plan.k
    for turn in range(plan.most_steps):
        _run(plan, 0)  # the means
        step = plan.steps + turn * 3 * n_segments  # (3, segments): moved, shift, gain
        for segment in range(n_segments):
            moved = shift = gain = update_gain = 0.0
            for span in range(plan.first_spans[segment], plan.first_spans[segment + 1]):
                moved += plan.by_span[2 * span]
                gain += plan.by_span[2 * span + 1]
            for cluster in range(segment * k, (segment + 1) * k):
                shift += plan.by_cluster[cluster]
                update_gain += plan.by_cluster[n_segments * k + cluster]
                if plan.by_cluster[2 * n_segments * k + cluster]:
                    return
            step[segment], step[n_segments + segment] = moved, shift
            step[2 * n_segments + segment] = (gain + update_gain) * plan.cost_factor
        for at in range(plan.n_values):
            plan.centers[at] = plan.means[at]
        _run(plan, 1)  # packs the centres
        _run(plan, 2)  # the sweep
        n_running = 0
        for segment in range(n_segments):
            settled = step[segment] == 0 or step[n_segments + segment] <= plan.shift_tol[segment]
            settled |= plan.n_earlier + turn > 0 and abs(step[2 * n_segments + segment]) < plan.cost_tol[segment]
            plan.n_iter[segment] += plan.running[segment]
            if settled:
                plan.running[segment] = 0
            n_running += plan.running[segment]
        plan.n_taken[0] = turn + 1
        if not n_running:
            return


@compiled
def _run(plan: Replay, job: int) -> None:
    plan.control[SLOT_WORDS] = 0  # no task is taken yet
    run_job(plan.jobs[job])
