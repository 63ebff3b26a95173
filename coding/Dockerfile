# An image for the Docker executors, with the usual packages for data work:
#     docker build --tag convo-executor coding
#     export CONVO_DOCKER_IMAGE=convo-executor
ARG BASE=python:3.13-slim
FROM ${BASE}
RUN python -m pip install --no-cache-dir ipykernel matplotlib pandas
