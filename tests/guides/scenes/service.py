import runpy

from fastapi.testclient import TestClient
from openai import OpenAI

from convo.service import create_app

TOKEN = "a-token-for-the-guide"


def check(output, requests):
    """The page's agents answer OpenAI's own client. The tests run code unisolated, which a service must be told."""
    app = create_app(runpy.run_path("server.py")["build"], tokens=[TOKEN], allow_unisolated=True)
    with TestClient(app) as http:
        client = OpenAI(base_url=f"{http.base_url}/v1", api_key=TOKEN, http_client=http)
        reply = client.chat.completions.create(model="assistant", messages=[{"role": "user", "content": "Hello."}])
    assert reply.choices[0].message.content.strip() == "Done."
