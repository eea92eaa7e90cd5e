"""A streamed response reads after its view has returned. It does so with the scope that the view had."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from types import FrameType
from typing import Any

from django.http import StreamingHttpResponse

from django_redis_index import _context
from django_redis_index._context import Context, Override

#: Makes the block in which the chunks are made, given the frame at which their stack begins.
Opener = Callable[[FrameType | None], Override]


def stream_within(response: Any, opener: Opener) -> None:
    # A file reads no rows, and the server may have a faster way to send it.
    if isinstance(response, StreamingHttpResponse) and getattr(response, "file_to_stream", None) is None:
        chunks: Any = response.streaming_content
        response.streaming_content = (_async if response.is_async else _sync)(chunks, opener)


class _Steps:
    """The block holds only while a chunk is made, and not for whoever takes the chunks."""

    def __init__(self, block: Override) -> None:
        self._block, self._outside = block, _context.current()
        block.__enter__()
        self._inside: Context = _context.swap(self._outside)

    def __enter__(self) -> None:
        self._outside = _context.swap(self._inside)
        if self._inside.scope:  # a stream may have waited for a commit
            self._inside.scope.versions.clear()

    def __exit__(self, *error: object) -> None:
        self._inside = _context.swap(self._outside)

    def end(self) -> None:
        with self:
            self._block.__exit__()


def _sync(chunks: Iterator[bytes], opener: Opener) -> Iterator[bytes]:
    steps = _Steps(opener(sys._getframe()))
    try:
        while True:
            with steps:
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk
    finally:
        steps.end()


async def _async(chunks: AsyncIterator[bytes], opener: Opener) -> AsyncIterator[bytes]:
    steps = _Steps(opener(None))
    try:
        while True:
            with steps:
                chunk = await anext(chunks, None)
            if chunk is None:
                return
            yield chunk
    finally:
        steps.end()
