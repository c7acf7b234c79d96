# One image for the scheduler, the workers and the client. From the repository's root:
#   docker build -f deploy/Dockerfile -t daskforest:0.2.0 .
FROM python:3.12-slim

COPY pyproject.toml README.md /src/
COPY daskforest /src/daskforest
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "/src[plot]" "jupyterlab>=4" "s3fs>=2025.1" \
    && useradd --create-home --uid 1000 forest

USER 1000
WORKDIR /home/forest
# Kernels are compiled for the CPU that builds the image. Any other compiles once, into this folder.
ENV NUMBA_CACHE_DIR=/home/forest/.kernels
COPY deploy/compile_kernels.py /src/
RUN python /src/compile_kernels.py && mkdir work

CMD ["daskforest", "--help"]
