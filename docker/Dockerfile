# Build from the repository's root. docs/reference/docker.md has the commands.

FROM python:3.13-slim-trixie AS python
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore


FROM python AS wheel
COPY pyproject.toml README.md /source/
COPY gpu_kmeans /source/gpu_kmeans
RUN pip wheel --no-deps --wheel-dir /wheel /source


# The libraries come before the package, so that a change to the source leaves their gigabytes in the cache.
FROM python AS libraries
# Triton compiles a small C module at first use. Python.h comes with the base image.
# Debian keeps only the newest version of a package, so a pin would soon break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 kmeans \
    && install --directory --mode 1777 /data
ARG CUDA=12
COPY pyproject.toml docker/requirements.py /opt/gpu-kmeans/
RUN python /opt/gpu-kmeans/requirements.py "cuda${CUDA}" gcs plot s3 > /opt/gpu-kmeans/requirements.txt \
    && pip install --requirement /opt/gpu-kmeans/requirements.txt
COPY docker/entrypoint.sh /opt/gpu-kmeans/
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /data


FROM libraries AS jupyter
RUN python /opt/gpu-kmeans/requirements.py notebooks > /opt/gpu-kmeans/notebooks.txt \
    && pip install --requirement /opt/gpu-kmeans/notebooks.txt "jupyterlab>=4.2,<5"
COPY --from=wheel /wheel /opt/gpu-kmeans/
RUN pip install --no-deps /opt/gpu-kmeans/*.whl
USER 1000:1000
ENV SHELL=/bin/bash
EXPOSE 8888
# 0.0.0.0 is the container's own network: publishing the port decides who can connect.
# --allow-root is for rootless Docker, where user 0 is the one who owns the mounted files.
ENTRYPOINT ["sh", "/opt/gpu-kmeans/entrypoint.sh", "jupyter", "lab", "--ip=0.0.0.0", "--no-browser", "--allow-root"]


# Last, so that it is what a build without --target gives.
FROM libraries AS cli
COPY --from=wheel /wheel /opt/gpu-kmeans/
RUN pip install --no-deps /opt/gpu-kmeans/*.whl
USER 1000:1000
ENTRYPOINT ["sh", "/opt/gpu-kmeans/entrypoint.sh", "gpu-kmeans"]
CMD ["--help"]
