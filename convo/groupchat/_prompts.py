"""What a group's selector and members are told."""

SELECTOR = (
    "You chair a conversation and decide who speaks next. These are the participants:\n"
    "{roles}\n\n"
    "You will be shown the conversation so far. Your answer is always one name from {agentlist} and nothing else."
)
ASK = "Who should speak next? Answer with exactly one name from {agentlist}."
ASK_AFTER_SEVERAL = "That answer names several participants. Give only the one who should speak next, from {agentlist}."
ASK_AFTER_NONE = "That answer names no participant. Give one name, spelt exactly as in {agentlist}."
INTRODUCTION = "This conversation has the following participants:"
