"""A group chat with parallel tools, code, a person and a nested chat, which can be told when to die.

    python crashing_program.py BASE_URL

Every effect leaves a line in effects.log when it begins. DIE_AT_LINE=n kills the process once the journal has n lines.
"""

import asyncio
import json
import os
import random
import signal
import sys
import uuid
from pathlib import Path

import convo
from convo.journal._store import FileLog


def note(effect):
    with Path("effects.log").open("a") as log:
        log.write(f"{effect}\n")


def die_at_line(count):
    append = FileLog.append

    def append_and_count(log, record):
        append(log, record)
        if len(log._path.read_bytes().splitlines()) >= count:
            os.kill(os.getpid(), signal.SIGKILL)

    FileLog.append = append_and_count


class Person(convo.ConversableAgent):
    def get_human_input(self, prompt):
        note("question")
        return "Looks right."


def lookup(item: str) -> str:
    """Look an item up."""
    note(f"tool {item}")
    return f"{item} costs {len(item)}"


def ticket():
    note("step")
    return uuid.UUID(int=7)


def agent(name, **options):
    llm_config = {"model": "gpt-4o", "base_url": sys.argv[1], "api_key": os.environ["TEST_KEY"], "price": [1, 2]}
    return convo.ConversableAgent(name, name, llm_config=llm_config, human_input_mode="NEVER", **options)


def main():
    planner, coder, critic, editor = map(agent, ["planner", "coder", "critic", "editor"])
    person = Person("person", human_input_mode="ALWAYS")
    code = {"work_dir": ".", "use_docker": False, "last_n_messages": 1}
    worker = convo.UserProxyAgent("worker", human_input_mode="NEVER", code_execution_config=code, parallel_tools=True)
    convo.register_function(lookup, caller=planner, executor=worker)
    order = {1: planner, 2: worker, 3: coder, 4: worker, 5: editor, 6: person}
    twins = [convo.ConversableAgent(name, human_input_mode="NEVER", default_auto_reply="Agreed.") for name in "ab"]

    def select(last_speaker, group):
        return order.get(len(group.messages), "random")

    group = convo.GroupChat(
        [planner, worker, coder, editor, person, *twins], max_round=9, speaker_selection_method=select
    )
    group.random_select_speaker = lambda agents: random.choice(twins)
    manager = convo.GroupChatManager(group)
    editor.register_nested_chats([{"recipient": critic, "max_turns": 2, "silent": True}], trigger=manager)
    options = {"message": f"Ticket {convo.step(ticket)}", "silent": True}
    if os.environ.get("ASYNC"):
        return asyncio.run(worker.a_initiate_chat(manager, **options))
    return worker.initiate_chat(manager, **options)


if __name__ == "__main__":
    if "DIE_AT_LINE" in os.environ:
        die_at_line(int(os.environ["DIE_AT_LINE"]))
    print(json.dumps(vars(main())))
