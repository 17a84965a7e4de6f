"""Looks in the source of the running code for what a program is going to do, or means to."""

import linecache
import re

from triton_san.process.callers import user_files


class Mention:
    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern)
        self._by_file: dict[str, bool] = {}

    def is_in_callers(self) -> bool:
        return any(map(self.is_in, user_files()))

    def is_in(self, file: str) -> bool:
        if file not in self._by_file:
            self._by_file[file] = any(map(self._pattern.search, linecache.getlines(file)))
        return self._by_file[file]
