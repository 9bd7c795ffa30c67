# One image for scheduler, workers, job and server. From the repository's root:
#   docker build -f deploy/Dockerfile -t REGISTRY/dxm:0.3.0 .
# With the libraries that encode raw images and texts on a CPU:
#   docker build -f deploy/Dockerfile --target encoders -t REGISTRY/dxm:0.3.0-encoders .
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
RUN python3 -m venv /opt/dxm
COPY deploy/requirements.txt /source/
RUN /opt/dxm/bin/pip install --no-cache-dir --no-deps -r /source/requirements.txt
COPY pyproject.toml README.md /source/
COPY dxm /source/dxm
RUN /opt/dxm/bin/pip install --no-cache-dir --no-deps /source && /opt/dxm/bin/pip check
# A pod on the same kind of processor as this build then has next to nothing to compile.
RUN /opt/dxm/bin/dxm warm

FROM ${BASE_IMAGE} AS plain
COPY --from=build /opt/dxm /opt/dxm
# Only /tmp is written to. USER serves any user id, with or without an entry in /etc/passwd.
ENV PATH=/opt/dxm/bin:/usr/local/bin:/usr/bin:/bin \
    HOME=/tmp \
    USER=dxm \
    NUMBA_CACHE_DIR=/tmp/numba \
    OPENBLAS_NUM_THREADS=1 \
    OMP_NUM_THREADS=1 \
    PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["dxm"]

FROM plain AS encoders
# PyPI's torch brings gigabytes of libraries for GPUs.
ARG TORCH_FROM="--index-url https://download.pytorch.org/whl/cpu"
USER 0
COPY deploy/requirements-encoders.txt /opt/dxm/
RUN pip install --no-cache-dir --no-deps -r /opt/dxm/requirements-encoders.txt \
    && pip install --no-cache-dir --no-deps ${TORCH_FROM} torch==2.13.0 \
    && pip check
USER 10001:10001

# The last stage is the default.
FROM plain
