import genai_prices
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convo.models._prices import list_price


@settings(derandomize=True, max_examples=150, database=None, deadline=None)
@given(
    st.sampled_from(["gpt-4o", "gpt-5.4", "gemini-2.5-pro", "claude-sonnet-4-5", "mistral-7b"]),
    st.integers(0, 10**6) | st.sampled_from([200_000, 200_001, 272_000, 272_001]),
    st.integers(0, 10**5),
    st.floats(0, 0.5),
    st.floats(0, 0.5),
)
def test_remembered_rates_give_what_the_library_does(model, prompt, output, read, written):
    read, written = int(prompt * read), int(prompt * written)
    details = {"cached_tokens": read, "cache_write_tokens": written}
    usage = {"prompt_tokens": prompt, "total_tokens": prompt + output, "prompt_tokens_details": details}
    counts = genai_prices.Usage(
        input_tokens=prompt, output_tokens=output, cache_read_tokens=read, cache_write_tokens=written
    )
    expected = float(genai_prices.calc_price(counts, model).total_price)
    assert list_price([model], "http://127.0.0.1", usage) == pytest.approx(expected, abs=1e-9)
