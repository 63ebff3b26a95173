# The image for `convo serve` and `convo worker`. See compose.yaml and docs/cluster.md.
# BASE is any Debian or Ubuntu image with Python 3.11 or later and pip 22.3 or later.
ARG BASE=python:3.13-slim
FROM ${BASE}

# Landlock isolates generated code. bubblewrap is for hosts with an older kernel: see docs/cluster.md.
# tini reaps the processes that tools leave behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home convo \
    && install --directory --owner convo --group convo --mode 700 /data

# Generated code has no network, so it cannot install anything: name what it needs here, as in "pandas matplotlib".
ARG PACKAGES=""
COPY pyproject.toml README.md LICENSE /tmp/source/
COPY convo /tmp/source/convo
COPY configs /tmp/source/configs
RUN python3 -m venv --without-pip /opt/convo \
    && python3 -m pip --python /opt/convo/bin/python install --no-cache-dir "/tmp/source[service,cluster]" ${PACKAGES} \
    && rm -rf /tmp/source
COPY configs /app/configs

ENV PATH=/opt/convo/bin:$PATH CONVO_HOME=/data PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /app
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["tini", "--", "convo"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000", "--team", "configs/assistant.yaml"]
