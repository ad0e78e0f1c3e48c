"""The steps of a job. They do its I/O, and emit what its page shows."""

from sagacity import StepContext

from .outside import Model, Tools
from .values import Message, ToolCall


async def think(ctx: StepContext, history: list[Message]) -> Message:
    text, call = "", None
    async for part in ctx.resolve(Model).stream(history):
        ctx.heartbeat()  # The step times out only if the model falls silent.
        if isinstance(part, ToolCall):
            call = part
        else:
            text += part
            ctx.emit({"kind": "token", "text": part})
    return Message(role="model", text=text, call=call)


def use_tool(ctx: StepContext, call: ToolCall) -> str:
    result = ctx.resolve(Tools).use(call, key=ctx.idempotency_key)
    ctx.emit({"kind": "tool", "text": result})
    return result


def undo_tool(ctx: StepContext, result: str | None, call: ToolCall) -> None:
    ctx.resolve(Tools).undo(key=ctx.action_key)
    ctx.emit({"kind": "undo", "text": f"Undone. {call}"})
