"""Run one side of one work, in a process of its own."""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def call(function: str, *arguments: Any, **options: Any) -> Any:
    module, name = function.split(".")
    result = getattr(importlib.import_module(f"benchmarks.{module}"), name)(*arguments, **options)
    return result.summary() if hasattr(result, "summary") else result


def in_new_process(function: str, *arguments: Any, **options: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(call, function, *arguments, **options).result()
