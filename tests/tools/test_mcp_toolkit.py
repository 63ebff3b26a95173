"""`create_toolkit`, and what it shares with `MCPServer`."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import mcp
import pytest
from mcp.client.stdio import stdio_client

from cast import assistant, proxy
from convo.mcp import create_toolkit
from convo.testing import tool_call
from convo.tools import MCPServer

LIBRARY = str(Path(__file__).with_name("mcp_library_server.py"))
OLD_SERVER = str(Path(__file__).with_name("mcp_old_server.py"))


@asynccontextmanager
async def session_with(script):
    program = mcp.StdioServerParameters(command=sys.executable, args=[script])
    with Path(os.devnull).open("w") as quiet:
        async with stdio_client(program, quiet) as (read, write), mcp.ClientSession(read, write) as session:
            yield session


def cast_for(toolkit, *calls):
    bot, user = assistant([list(calls), "TERMINATE"]), proxy()
    toolkit.register_for_llm(bot)
    toolkit.register_for_execution(user)
    return bot, user


def answers(result):
    return [each["content"] for each in result.chat_history[2]["tool_responses"]]


def test_a_model_uses_tools_and_reads_resources(tmp_path):
    async def main():
        async with session_with(LIBRARY) as session:
            await session.initialize()
            toolkit = await create_toolkit(session)
            *names, covers, fixed = [each.name for each in toolkit.tools]
            assert (names, fixed) == (["answer", "book", "unlock", "text"], "read_resource")
            bot, user = cast_for(
                toolkit,
                tool_call("book", title="Emma"),
                tool_call("text", uri="books://Emma"),
                tool_call(covers, uri="covers://Emma"),
                tool_call(fixed, uri="library://hours"),
                tool_call(fixed, uri="library://nothing"),
            )
            *read, failed = answers(await user.a_initiate_chat(bot, message="Go."))
            cover = "[resource, not shown: covers://Emma, image/png]"
            assert read == ["Emma is on A\nand on B", "All of Emma", cover, "9 to 5"] and failed.startswith("Error:")
            assert all(each in str(bot.model.requests[0]["tools"]) for each in ("books://{title}", "When it is open."))

            assert len(await create_toolkit(session, use_mcp_resources=False)) == 3
            saving = await create_toolkit(session, use_mcp_tools=False, resource_download_folder=tmp_path / "saved")
            path = (await saving.get_tool("book")(uri="covers://Emma")).file_path
            assert (path.parent, path.suffix, path.read_bytes()) == (tmp_path / "saved", ".png", b"\x89PNG")

    asyncio.run(main())


def test_a_session_serves_other_threads_and_says_when_it_cannot(monkeypatch):
    def chat(toolkit):
        bot, user = cast_for(toolkit, tool_call("echo", n=1))
        return answers(user.initiate_chat(bot, message="Go."))[0]

    async def main():
        async with session_with(OLD_SERVER) as session:
            with pytest.raises(ValueError, match=r"session\.initialize"):
                await create_toolkit(session)
            await session.initialize()
            toolkit = await create_toolkit(session)
            assert len(toolkit) == 10  # from ten pages, and a server with no resources
            assert await asyncio.to_thread(chat, toolkit) == '{"n": 1}'
            monkeypatch.setattr("convo.mcp._connection._BLOCKED_SECONDS", 0.01)
            assert "is blocked" in chat(toolkit)
            return toolkit

    assert "has ended" in chat(asyncio.run(main()))


def test_a_client_will_do_but_an_address_will_not():
    async def main():
        with pytest.raises(TypeError, match="not str"):
            await create_toolkit("http://127.0.0.1/mcp")
        async with mcp.Client(mcp.StdioServerParameters(command=sys.executable, args=[OLD_SERVER])) as client:
            return await (await create_toolkit(client)).get_tool("echo")(n=1)

    assert asyncio.run(main()) == '{"n": 1}'


def test_structured_content_is_added_unless_the_text_repeats_it():
    with MCPServer(sys.executable, [LIBRARY]) as server:
        (answer,) = server.tools(["answer"])
        assert answer(texts=["1 found."], data={"town": "Bergen"}) == '1 found.\n{"town": "Bergen"}'
        assert answer(texts=["Done."], data={"result": [1]}) == 'Done.\n{"result": [1]}'
        for texts, data in [
            (["Here:", '{ "a": 1 }'], {"a": 1}),
            (["7"], {"result": 7}),
            (["7"], {"content": "7"}),
            (["a", '{"b": 1}'], {"result": ["a", {"b": 1}]}),
        ]:
            assert answer(texts=texts, data=data) == "\n".join(texts)


@pytest.mark.filterwarnings("ignore:assistant already offers")
def test_a_changed_list_is_seen_and_registering_again_follows_it():
    bot, user = assistant([]), proxy()
    with MCPServer(sys.executable, [LIBRARY]) as server:
        server.register(caller=bot, executor=user)
        assert user.function_map["unlock"]() == "Unlocked."
        server.register(caller=bot, executor=user)
        offered = [each["function"]["name"] for each in bot.llm_config["tools"]]
        assert offered == list(user.function_map) == ["answer", "book", "search"]
        assert user.function_map["search"]() == "found"
