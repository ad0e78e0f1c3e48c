"""The values that the page, the workflow and the model exchange."""

from typing import Literal

from pydantic import BaseModel, Field


class Task(BaseModel, frozen=True):
    """What a tenant asks the agent to do, and how many seconds it may take."""

    tenant: str = Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")
    prompt: str = Field(min_length=1, max_length=2000)
    seconds: int = Field(default=600, ge=1, le=86_400)


class ToolCall(BaseModel, frozen=True):
    """The model's request to use a tool."""

    tool: Literal["search", "publish"]
    argument: str

    @property
    def is_risky(self) -> bool:
        return self.tool != "search"  # A new tool needs approval until it is named here.

    def __str__(self) -> str:
        return f"{self.tool}: {self.argument}"


class Message(BaseModel, frozen=True):
    """One entry of the conversation with the model."""

    role: Literal["user", "model", "tool"]
    text: str
    call: ToolCall | None = None


class Decision(BaseModel, frozen=True):
    """A person's answer to the request for approval that has the id `request`."""

    request: str = Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")
    approved: bool
