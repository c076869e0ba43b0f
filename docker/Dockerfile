# From the repository's root:
#   docker build -f docker/Dockerfile -t anyshape .
#   docker build -f docker/Dockerfile -t anyshape:cuda --target cuda .
ARG BASE=python:3.11.13-slim-bookworm

FROM $BASE AS tools
# For a mirror, or a folder of wheels.
ARG PIP_OPTIONS=
RUN python3 -m venv /opt/anyshape
ENV PATH=/opt/anyshape/bin:$PATH
COPY docker/requirements.txt /source/docker/
RUN pip install --no-cache-dir $PIP_OPTIONS -r /source/docker/requirements.txt

FROM tools AS cpu-build
ARG PIP_OPTIONS=
COPY pyproject.toml README.md /source/
COPY kernels /source/kernels
COPY service /source/service
RUN pip install --no-cache-dir $PIP_OPTIONS --no-deps /source && pip check
COPY docker/start.py /opt/anyshape/
RUN python /opt/anyshape/start.py --build && chmod -R a+rX /opt/anyshape/warm

FROM cpu-build AS cuda-build
ARG PIP_OPTIONS=
COPY docker/requirements-cuda.txt /source/docker/
RUN pip install --no-cache-dir $PIP_OPTIONS -c /source/docker/requirements.txt -r /source/docker/requirements-cuda.txt

FROM $BASE AS runtime
RUN useradd --uid 10001 --home-dir /cache --no-create-home anyshape && install -d -o anyshape -g anyshape /cache
ENV PATH=/opt/anyshape/bin:$PATH ANYSHAPE_HOST=0.0.0.0 ANYSHAPE_PORT=8000 ANYSHAPE_CACHE_DIR=/cache
# The only place that the server writes, so the root may be read-only.
VOLUME /cache
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
  CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', os.environ['ANYSHAPE_PORT']); c.request('GET', '/readyz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["python", "/opt/anyshape/start.py"]
CMD ["serve"]

# CUDA's libraries come as wheels, and NVIDIA's container toolkit mounts the driver.
FROM runtime AS cuda
COPY --from=cuda-build /opt/anyshape /opt/anyshape
ENV ANYSHAPE_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime AS cpu
COPY --from=cpu-build /opt/anyshape /opt/anyshape
