from pathlib import Path


def reply(request):
    """Only a judge that does algebra accepts the second answer."""
    answer = "1060" if "prime" in request["messages"][-1]["content"] else r"$\sqrt{1764}$"
    return f"The answer is {answer}. TERMINATE"


def check(output, requests):
    assert output.startswith("0.5 ")
    assert len(requests) == 4  # judging again asks for no new answer
    assert "prime numbers" in Path("report.html").read_text()
