"""Structured logs: JSON lines, or aligned text on a terminal. Either way a value stays on its line."""

import logging
import sys
from typing import Literal, TextIO

import structlog
from structlog.typing import Processor

Level = Literal["debug", "info", "warning", "error"]

# They log each failed retry of their own. What matters of it reaches our log as one line.
# A subclass of a Faust service logs under the name of its own module.
_LIBRARIES = ("aiokafka", "faust", "mode", "httpx", "httpcore", "aiohttp", "fetchline.agents.faust_overrides")


def configure_logging(level: Level = "info", stream: TextIO = sys.stderr, process: int | None = None) -> None:
    """With `process`, every line says which of a supervisor's workers wrote it."""
    stamps: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True, key="at"),
        structlog.processors.format_exc_info,
    ]
    if process is not None:
        stamps.append(lambda _, __, line: {**line, "process": process})
    text = structlog.dev.ConsoleRenderer(
        timestamp_key="at", repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
    )
    render: Processor = text if stream.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*stamps, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(stream),
    )
    handler = logging.StreamHandler(stream)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=stamps))
    logging.basicConfig(
        handlers=[handler], level=max(logging.WARNING, getattr(logging, level.upper())), force=True
    )
    for name in _LIBRARIES:
        # Never lower: at their debug level they print requests, and so keys and passwords.
        logging.getLogger(name).setLevel(logging.WARNING if level == "debug" else logging.CRITICAL + 1)
    if level != "debug":
        logging.getLogger("asyncio").addFilter(_is_ours)


def _is_ours(record: logging.LogRecord) -> bool:
    """False for asyncio's complaints about the futures that a dropped Kafka client leaves behind."""
    error = record.exc_info[1] if record.exc_info else None
    return not (type(error).__module__.startswith("aiokafka") or "aiokafka" in record.getMessage())
