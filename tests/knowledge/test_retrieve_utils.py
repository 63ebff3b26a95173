import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import pairwise
from pathlib import Path

import pytest

from convo.retrieve_utils import (
    extract_text_from_pdf,
    get_file_from_url,
    get_files_from_dir,
    is_url,
    split_files_to_chunks,
    split_text_to_chunks,
)
from convo.token_count_utils import count_token
from sample_documents import pdf

LINES = [f"Line {number} is about tea." for number in range(40)]


@pytest.fixture
def docs():
    Path("docs/more").mkdir(parents=True)
    Path("docs/a.MD").write_text("Green tea.")
    Path("docs/more/b.pdf").write_bytes(pdf("Black tea."))
    Path("docs/page.html").write_text("<title>Tea</title><script>x()</script><p>White <b>tea</b>.")
    Path("docs/OAI_CONFIG_LIST.json").write_text("[]")
    Path("docs/photo.png").write_bytes(b"\x89PNG")


@pytest.fixture
def site(docs):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="docs")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("text", ["\n".join(LINES), "Z" * 3000, "茶" * 500])
def test_chunks_fit_and_lose_nothing(text):
    chunks = split_text_to_chunks(text, 50)
    assert max(map(count_token, chunks)) <= 50 and "".join(chunks).replace("\n", "") == text.replace("\n", "")


def test_one_line_to_a_chunk_unless_the_whole_fits():
    assert split_text_to_chunks("\n".join(LINES), 50, "one_line") == LINES
    assert split_text_to_chunks("a\nb", 50, "one_line") == ["a\nb"]


def test_chunks_overlap_and_still_fit():
    chunks = split_text_to_chunks("\n".join(LINES), 60, overlap=2)
    assert len(chunks) > 2 and max(map(count_token, chunks)) <= 60
    assert all(after.split("\n")[:2] == before.split("\n")[-2:] for before, after in pairwise(chunks))


@pytest.mark.parametrize("options", [{"chunk_mode": "words"}, {"max_tokens": 0}])
def test_bad_settings_are_named(options):
    with pytest.raises(AssertionError, match=next(iter(options))):
        split_text_to_chunks("text", **options)


def test_a_folder_gives_its_documents_but_no_config_list(docs):
    assert get_files_from_dir("docs") == ["docs/a.MD", "docs/page.html", "docs/more/b.pdf"]
    assert get_files_from_dir(Path("docs"), [".md", "PDF"], recursive=False) == ["docs/a.MD"]


def test_a_missing_path_raises_alone_and_warns_in_a_list(docs):
    with pytest.raises(ValueError, match="nowhere does not exist"):
        get_files_from_dir("nowhere")
    with pytest.warns(UserWarning, match="nowhere"):
        assert get_files_from_dir(["nowhere", "docs/photo.png"]) == ["docs/photo.png"]


def test_files_become_chunks_with_their_sources(docs):
    Path("broken.pdf").write_text("Not a PDF.")
    with pytest.warns(UserWarning, match="broken.pdf"):
        chunks, sources = split_files_to_chunks(["docs/a.MD", "broken.pdf", "docs/more/b.pdf"])
    assert chunks == ["Green tea.", "Black tea."] and sources == [
        {"source": "docs/a.MD"},
        {"source": "docs/more/b.pdf"},
    ]
    assert split_files_to_chunks(["docs/a.MD"], custom_text_split_function=str.split)[0] == ["Green", "tea."]
    assert extract_text_from_pdf("docs/more/b.pdf").strip() == "Black tea."
    with pytest.raises(FileNotFoundError):
        extract_text_from_pdf("nowhere.pdf")


def test_downloads_are_read_and_cited_by_their_url(site):
    urls = [f"{site}/page.html", f"{site}/more/b.pdf"]
    chunks, sources = split_files_to_chunks(get_files_from_dir(urls))
    assert chunks == ["# Tea\n\nWhite **tea**.", "Black tea."] and sources == [{"source": url} for url in urls]
    assert get_file_from_url(urls[1], "saved/b.pdf") == ("saved/b.pdf", urls[1])
    assert Path("saved/b.pdf").read_bytes() == Path("docs/more/b.pdf").read_bytes()


def test_a_failed_download_warns(site):
    with pytest.warns(UserWarning, match="404"):
        assert get_file_from_url(f"{site}/nothing") is None


def test_is_url():
    assert [is_url(each) for each in ("https://a.example/b", "docs/a.md", "C:/a", "http://[")] == [True, *[False] * 3]
