"""Keeps a long-lived task from ending unnoticed."""

import asyncio
from collections.abc import Awaitable


async def loudly[Value](work: Awaitable[Value]) -> Value:
    """A cancellation that leaks out of a library becomes an error. asyncio and Faust would take it for a normal end."""
    try:
        return await work
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task is None or task.cancelling():
            raise
        raise RuntimeError("something that this task waited for was cancelled") from error
