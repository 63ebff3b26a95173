"""The Docker image that the tests use."""

from functools import cache

from convo.coding._docker import connect, docker_problem

IMAGE = "convo-test:latest"


@cache
def image_problem():
    if problem := docker_problem():
        return problem
    if not connect().images(IMAGE):
        return "build the image, with `docker build --tag convo-test coding` or scripts/build-test-image"
    return None
