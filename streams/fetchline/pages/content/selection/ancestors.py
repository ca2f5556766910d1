"""Answers questions about a node's ancestors in a time that does not depend on the page's depth."""

from collections.abc import Callable
from typing import Self

from selectolax.lexbor import LexborNode


class AncestorCounter:
    """Counts the ancestors of a node that pass a test. Each ancestor is tested only once."""

    def __init__(self, test: Callable[[LexborNode], bool]) -> None:
        self._test = test
        self._counts: dict[int, int] = {}

    @classmethod
    def among(cls, nodes: list[LexborNode]) -> Self:
        ids = {node.mem_id for node in nodes}
        return cls(lambda node: node.mem_id in ids)

    def encloses(self, node: LexborNode) -> bool:
        """Whether the node itself or any of its ancestors passes the test."""
        return self._test(node) or self.count(node) > 0

    def count(self, node: LexborNode) -> int:
        untested = []
        ancestor = node.parent
        while ancestor is not None and ancestor.is_element_node and ancestor.mem_id not in self._counts:
            untested.append(ancestor)
            ancestor = ancestor.parent
        count = 0 if ancestor is None else self._counts.get(ancestor.mem_id, 0)
        for ancestor in reversed(untested):
            count = self._counts[ancestor.mem_id] = count + self._test(ancestor)
        return count
