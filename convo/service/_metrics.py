"""What /metrics shows: totals of this process, with nothing that tells one token from another."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from convo.service._schemas import Usage

registry = CollectorRegistry()
ProcessCollector(registry=registry)

requests = Histogram(
    "convo_http_request_duration_seconds",
    "Time to the start of a response.",
    ["route", "status"],
    buckets=[0.005 * 4**power for power in range(9)],
    registry=registry,
)
runs_accepted = Counter("convo_runs_accepted", "Runs accepted.", registry=registry)
run_statuses = Counter("convo_run_statuses", "Times that a run took each status.", ["status"], registry=registry)
runs_unfinished = Gauge("convo_runs_unfinished", "Runs queued, running, waiting or in doubt.", registry=registry)
_tokens = Counter("convo_tokens", "Tokens of model calls.", ["kind"], registry=registry)
_prompt_tokens, _completion_tokens = _tokens.labels("prompt"), _tokens.labels("completion")
_cost = Counter("convo_cost_dollars", "Cost of model calls.", registry=registry)


def count_usage(before: Usage, after: Usage) -> None:
    if after is not before:
        _prompt_tokens.inc(max(after.prompt_tokens - before.prompt_tokens, 0))
        _completion_tokens.inc(max(after.completion_tokens - before.completion_tokens, 0))
        _cost.inc(max(after.cost - before.cost, 0))
