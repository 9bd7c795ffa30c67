# One image for scheduler, workers and job. From the repository's root:
#   docker build -f deploy/Dockerfile -t REGISTRY/dxm:0.1.0 .
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
RUN python3 -m venv /opt/dxm
COPY deploy/requirements.txt /source/
RUN /opt/dxm/bin/pip install --no-cache-dir --no-deps -r /source/requirements.txt
COPY pyproject.toml README.md /source/
COPY dxm /source/dxm
RUN /opt/dxm/bin/pip install --no-cache-dir --no-deps /source && /opt/dxm/bin/pip check

FROM ${BASE_IMAGE}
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
