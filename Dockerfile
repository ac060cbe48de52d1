# Any glibc image with Python 3.10 or later and its venv module will do. There is no CUDA in it:
# the NVIDIA container runtime supplies the driver's library.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ONLY_BINARY=:all: PIP_NO_DEPS=1
WORKDIR /src
COPY deploy/container/build-requirements.txt deploy/container/requirements.txt ./
RUN python3 -m venv /opt/tools \
    && python3 -m venv --without-pip /opt/gpuvitals \
    && /opt/tools/bin/pip install -r build-requirements.txt \
    && /opt/tools/bin/pip --python /opt/gpuvitals/bin/python install -r requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY exporter exporter
RUN /opt/tools/bin/hatchling build --target wheel \
    && /opt/tools/bin/pip --python /opt/gpuvitals/bin/python install dist/*.whl \
    && /opt/tools/bin/pip --python /opt/gpuvitals/bin/python check
COPY deploy/container/healthcheck.py /opt/gpuvitals/

FROM ${BASE}
COPY --from=build /opt/gpuvitals /opt/gpuvitals
# Group 0 may write too: that is the group of a root without capabilities, and of OpenShift's users.
RUN install --directory --owner=65532 --group=0 --mode=775 /var/lib/gpuvitals
ENV PATH=/opt/gpuvitals/bin:/usr/local/bin:/usr/bin:/bin \
    STATE_DIRECTORY=/var/lib/gpuvitals \
    SQLITE_TMPDIR=/var/lib/gpuvitals \
    GPUVITALS_WEB_LISTEN_ADDRESS=:9847 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=utility
USER 65532:65532
EXPOSE 9847
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s \
    CMD ["python", "/opt/gpuvitals/healthcheck.py"]
ENTRYPOINT ["gpuvitals"]
CMD ["serve"]
