"""Stand-ins for a language model and its tools."""

import asyncio
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from sagacity import Rejected

from .values import Message, ToolCall


@dataclass
class Model:
    """Searches, publishes and sums up. The word "flaky" or "fail" in a prompt makes it err."""

    _dropped: set[str] = field(default_factory=set)
    """The flaky prompts whose next attempt will succeed."""

    async def stream(self, history: list[Message]) -> AsyncIterator[str | ToolCall]:
        """Yield the tokens of the next reply, and then its tool call if it has one."""
        prompt, last = history[0].text, history[-1].text
        turn = sum(message.role == "model" for message in history)
        call = None
        if turn == 0:
            text = f"I will look up {prompt}"
            call = ToolCall(tool="search", argument=prompt)
        elif turn == 1:
            text = "That is enough for a report, which I would like to publish."
            call = ToolCall(tool="publish", argument=f"A report on {prompt}")
        elif "fail" in prompt.split():
            raise Rejected("the model will not go on", "model_refused")
        else:
            text = f"I have finished. {last}"

        for number, token in enumerate(re.findall(r"\S+\s*", text)):
            if (turn, number) == (0, 3) and "flaky" in prompt.split():
                self._drop_every_other_connection(prompt)
            await asyncio.sleep(0.04)
            yield token
        if call is not None:
            yield call

    def _drop_every_other_connection(self, prompt: str) -> None:
        if prompt not in self._dropped:
            self._dropped.add(prompt)
            raise ConnectionError("the model's connection dropped")
        self._dropped.remove(prompt)


@dataclass
class Tools:
    """Publishes by writing a file. The idempotency key names the file, so a retry adds nothing."""

    site: Path

    def use(self, call: ToolCall, *, key: str) -> str:
        if call.tool == "search":
            return "The search found three sources."
        self.site.mkdir(parents=True, exist_ok=True)
        self._file(key).write_text(f"{call.argument}\n", encoding="utf-8")
        return "The report is published."

    def undo(self, *, key: str) -> None:
        self._file(key).unlink(missing_ok=True)

    def _file(self, key: str) -> Path:
        return self.site / f"{sha256(key.encode()).hexdigest()[:32]}.txt"
