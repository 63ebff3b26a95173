"""How quickly a query over 100,000 passages is answered, and how often the right passage is found.

Usage: python benchmarks/retrieval.py [speed] [recall]

It needs the `rag` extra, and downloads all-MiniLM-L6-v2. The questions are model-labelled: each names a phrase that a
passage must hold to count as its answer. The documents are the language reference that ships with Python.
"""

import json
import multiprocessing
import re
import resource
import statistics
import sys
import tempfile
import time
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from convo.knowledge import RetrieveUserProxyAgent
from convo.knowledge._embedders import LOCAL_MODEL, LocalEmbedder

FILES, PASSAGES_PER_FILE, WORDS_PER_PASSAGE = 1_000, 100, 100
QUESTIONS = list(map(json.loads, Path(__file__).with_name("retrieval_questions.jsonl").read_text().splitlines()))


def agent_for(folder, **config):
    config |= {"docs_path": folder / "docs", "db_config": {"path": folder / "index"}}
    return RetrieveUserProxyAgent(retrieve_config=config, code_execution_config=False, silent=True)


def random_for_passages(texts):
    """A search takes as long whatever the vectors hold, so only the questions go through the real model."""
    if texts[0].endswith("?"):
        return LocalEmbedder()(texts)
    return [np.random.default_rng(zlib.crc32(text.encode())).standard_normal(384) for text in texts]


def write_large_corpus(folder):
    """Words drawn as often as the reference uses them, so that a question's words are in very many passages."""
    words, counts = zip(*Counter(re.findall(r"\w+", " ".join(topics.values()))).items(), strict=True)
    words, weights, random = np.array(words, object), np.array(counts) / sum(counts), np.random.default_rng(0)
    (folder / "docs").mkdir()
    for number in range(FILES):
        rows = random.choice(words, (PASSAGES_PER_FILE, WORDS_PER_PASSAGE), p=weights)
        (folder / f"docs/{number}.txt").write_text("\n\n".join(map(" ".join, rows)), encoding="utf-8")


def timed(function, *arguments):
    cpu, wall = time.process_time(), time.perf_counter()
    function(*arguments)
    return time.process_time() - cpu, time.perf_counter() - wall


def build(folder, config):
    agent = agent_for(folder, **config)
    cpu, wall = timed(agent.retrieve_docs, "first?")
    megabytes = sum(file.stat().st_size for file in (folder / "index").iterdir()) / 1e6
    return (
        f"  indexing {len(agent._index._store):,} passages: {cpu:.0f} s CPU, {wall:.0f} s wall, {megabytes:.0f} MB file"
    )


def ask(folder, config):
    """Through `retrieve_docs`, so each time includes the check of every file for changes."""
    agent = agent_for(folder, **config)
    first = timed(agent.retrieve_docs, "first?")
    times = [timed(agent.retrieve_docs, each["question"]) for each in QUESTIONS * 2]
    lines = [f"  first query of a process: {first[0]:.2f} s CPU, {first[1]:.2f} s wall"]
    for clock, seconds in zip(("CPU", "wall"), zip(*times, strict=True), strict=True):
        median, high = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
        lines.append(f"  query, {clock}: median {median * 1000:.0f} ms, 95th percentile {high * 1000:.0f} ms")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return "\n".join([*lines, f"  peak memory: {peak / 1e6:.0f} MB"])


def speed(folder):
    write_large_corpus(folder)
    for title, config in (("keywords", {}), ("keywords and vectors", {"embedding_function": random_for_passages})):
        print(title)
        for job in (build, ask):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:  # for a peak of its own
                print(fresh.submit(job, folder, config).result(), flush=True)


def recall(folder):
    (folder / "docs").mkdir()
    for name, text in topics.items():
        (folder / f"docs/{name}.txt").write_text(text, encoding="utf-8")
    whole = " ".join(" ".join(topics.values()).split())
    asked = [each for each in QUESTIONS if each["answer_holds"] in whole]  # the wording varies with the Python version
    for title, config in (("keywords", {}), ("keywords and vectors", {"embedding_model": LOCAL_MODEL})):
        agent = agent_for(folder, **config)
        cpu, _ = timed(agent.retrieve_docs, "first?")
        ranks = [rank_of_answer(agent, **each) for each in asked]
        found = ", ".join(f"{sum(rank <= most for rank in ranks)} in the top {most}" for most in (1, 5, 10, 20))
        print(f"{title}: of {len(asked)} answers, {found} ({len(agent._index._store)} passages, {cpu:.0f} s CPU)")


def rank_of_answer(agent, question, answer_holds):
    """The reference repeats itself, and an agent shows a repeated passage once."""
    passages = dict.fromkeys(" ".join(document["content"].split()) for document, _ in agent.retrieve_docs(question))
    return next((rank for rank, text in enumerate(passages, 1) if answer_holds in text), float("inf"))


if __name__ == "__main__":
    for part in sys.argv[1:] or ("speed", "recall"):
        with tempfile.TemporaryDirectory() as scratch:
            {"speed": speed, "recall": recall}[part](Path(scratch))
