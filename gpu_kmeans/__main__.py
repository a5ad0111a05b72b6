"""`python -m gpu_kmeans` is the `gpu-kmeans` command."""

from gpu_kmeans.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
