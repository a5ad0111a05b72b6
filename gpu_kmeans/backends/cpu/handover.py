"""Hand a kernel to other threads without Python's lock. `team.py` is the other half.

Each helper has a mailbox on a cache line of its own: the address of a job, and a flag that is set until the job is
over. A job is a kernel's address followed by its arguments. Whoever takes the address out of the mailbox owns the job.
"""

from gpu_kmeans.backends.cpu.arguments import BUSY, SLOT_WORDS, Int64s
from gpu_kmeans.backends.cpu.memory import exchange, peek, run_job, spin_hint
from gpu_kmeans.backends.cpu.simd import TARGET, compiled

# About half a millisecond, which covers the Python between two launches of a fit. x86 pauses in each turn.
PATIENCE = 20_000 if TARGET.is_x86 else 500_000


@compiled
def offer(mailboxes: Int64s, n_helpers: int, jobs: int, job_bytes: int) -> None:
    for helper in range(n_helpers):
        exchange(mailboxes + (helper * SLOT_WORDS + BUSY), 1)
        exchange(mailboxes + helper * SLOT_WORDS, jobs + helper * job_bytes)


@compiled
def serve(mailbox: Int64s) -> None:
    """Run the jobs that come, until none has for a while."""
    idle = 0
    while idle < PATIENCE:
        idle += 1
        spin_hint()
        job = exchange(mailbox, 0) if peek(mailbox) else 0
        if job:
            run_job(job)
            exchange(mailbox + BUSY, 0)
            idle = 0


@compiled
def collect(mailboxes: Int64s, n_helpers: int) -> None:
    """Take back the jobs that no helper has begun, and wait a while for the others."""
    for helper in range(n_helpers):
        mailbox, turns = mailboxes + helper * SLOT_WORDS, 0
        if exchange(mailbox, 0):
            exchange(mailbox + BUSY, 0)
        while peek(mailbox + BUSY) and turns < PATIENCE:
            turns += 1
            spin_hint()
