# From the repository's root: docker build -f deploy/Dockerfile -t slotstream .
ARG PYTHON=3.11

# The full image has a compiler, for platforms on which a dependency has no wheel.
FROM python:${PYTHON} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY schemas schemas
COPY streams streams
RUN python -m venv /opt/slotstream && /opt/slotstream/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:${PYTHON}-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp slotstream \
    && install --directory --owner slotstream --group slotstream /data
COPY --from=build /opt/slotstream /opt/slotstream
ENV PATH=/opt/slotstream/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1 SLOTSTREAM_DATA=/data
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /tmp
EXPOSE 8470
ENTRYPOINT ["slotstream"]
CMD ["--help"]
