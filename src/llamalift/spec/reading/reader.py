"""Turning one file's YAML into entries, with each scalar as typed: 12.10 must not become 12.1."""

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from llamalift.spec.arguments import without_comments
from llamalift.spec.reading.document import Document, has_curly_quotes, without_noise
from llamalift.spec.reading.limits import Tally
from llamalift.spec.reading.mistakes import Mistakes
from llamalift.spec.reading.tree import Entry, Key, Origin, unlisted

SCRIPTS = (("hooks", "local"), ("hooks", "remote"))


def read_entries(text: str, name: str, tally: Tally, mistakes: Mistakes) -> Entry:
    """Return what the file `name` holds. A mistake that the reading can pass goes to `mistakes`."""
    reader = _Reader(text, name, tally, mistakes)
    return reader.read(reader.document.root, ())


class _Reader:
    def __init__(self, text: str, name: str, tally: Tally, mistakes: Mistakes) -> None:
        self.document = Document(text, name)
        self._name = name
        self._tally = tally
        self._mistakes = mistakes

    def read(self, node: Node | None, key: Key, name_node: Node | None = None) -> Entry:
        """Return a node's entry. Its line is that of its key, if it has one."""
        self._count(node, len(key))
        origin = self._origin(name_node or node)
        if node is None or str(node.tag).endswith(":null"):
            return Entry(None, origin)
        if isinstance(node, ScalarNode):
            return self._scalar(node, key, origin)
        if isinstance(node, MappingNode):
            pairs = self._pairs(node, key, len(key)).items()
            return Entry({n: self.read(value, (*key, n), at) for n, (at, value) in pairs}, origin)
        return Entry([self.read(item, (*key, n)) for n, item in enumerate(node.value)], origin)

    def _origin(self, node: Node | None) -> Origin:
        return Origin(self._name, node.start_mark.line + 1 if node else 1)

    def _count(self, node: Node | None, depth: int) -> None:
        self._tally.add_value(depth)
        if isinstance(node, ScalarNode):
            self._tally.add_characters(node.end_mark.index - node.start_mark.index)

    def _scalar(self, node: ScalarNode, key: Key, origin: Origin) -> Entry:
        names = unlisted(key)
        if names in SCRIPTS:
            problem = None
            if has_curly_quotes(node):
                problem = "to a shell, curly quotes are letters. Use straight ones."
            return Entry(self.document.exact(node), origin, problem=problem)
        if node.style == ">" and names and names[-1].endswith("_args"):
            # Once the lines are folded into one, nothing shows where a comment ends.
            lines = without_noise(self.document.block(node, "|"))
            if without_comments(lines) != lines:
                return Entry(lines, origin)
        return Entry(self.document.text(node), origin)

    def _pairs(self, node: MappingNode, key: Key, depth: int) -> dict[str, tuple[Node, Node]]:
        """Return a mapping's own keys and values, over those that `<<` merges in."""
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for name_node, value_node in node.value:
            origin = self._origin(name_node)
            if str(name_node.tag).endswith(":merge"):
                merged = self._merged(value_node, key, depth + 1, origin) | merged
                continue
            self._tally.add_characters(name_node.end_mark.index - name_node.start_mark.index)
            name = self.document.text(name_node) if isinstance(name_node, ScalarNode) else "?"
            if name in own:
                first = self._origin(own[name][0]).line
                self._mistakes.add(origin, (*key, name), f"already set on line {first}. Keep one.")
            own[name] = name_node, value_node
        return merged | own

    def _merged(
        self, node: Node, key: Key, depth: int, origin: Origin
    ) -> dict[str, tuple[Node, Node]]:
        """Return the keys and values of a mapping or a list of them, of which the first wins."""
        merged: dict[str, tuple[Node, Node]] = {}
        for each in node.value if isinstance(node, SequenceNode) else [node]:
            self._count(each, depth)
            if not isinstance(each, MappingNode):
                reason = "only keys can be merged. Name them, as in <<: *base."
                self._mistakes.add(origin, (*key, "<<"), reason)
                continue
            for name, pair in self._pairs(each, key, depth).items():
                if merged.setdefault(name, pair) is not pair:
                    self._count(None, depth)
        return merged
