import sqlite3
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from needs import needs


@pytest.fixture
def shop(tmp_path):
    """A database, with a name that means something else in a URI."""
    path = tmp_path / "shop #1?.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("""
            CREATE TABLE sales (item TEXT, amount REAL /* in euros */);
            INSERT INTO sales VALUES ('tea', 1.234), ('茶', 4), ('tea', NULL);
            CREATE VIEW "the ""best"" ones" AS SELECT * FROM sales WHERE amount > 2;
            CREATE VIRTUAL TABLE notes USING fts5(body);
            INSERT INTO notes VALUES ('green tea sells');
            CREATE VIRTUAL TABLE places USING rtree(id, west, east);
        """)
    return path


class Site(ThreadingHTTPServer):
    """A web server on loopback. A page is (status, headers, body), or a function that writes its own reply."""

    def __init__(self, host, tls):
        super().__init__((host, 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        self.pages = {}
        self.requests = []

    def page(self, path, body, content_type="text/html", status=200, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()} | {"Content-Type": content_type}
        self.pages[path] = status, headers, body.encode() if isinstance(body, str) else body
        return self.url + path


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        page = self.server.pages.get(self.path.partition("?")[0], (404, {}, b""))
        with suppress(OSError):  # the client may hang up
            if callable(page):
                page(self.wfile)
                return
            status, headers, body = page
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def start_site():
    started = []

    def start(host="127.0.0.1", tls=None):
        try:
            started.append(site := Site(host, tls))
        except OSError as error:
            needs(f"the loopback address {host}", error)
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        return site

    yield start
    for site in started:
        site.shutdown()
        site.server_close()


@pytest.fixture
def site(start_site):
    return start_site()
