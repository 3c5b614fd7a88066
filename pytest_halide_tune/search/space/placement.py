"""Where each Func of a tree is computed, and where it could be."""

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import BLOCK, LANE, ROOT, SERIAL, THREAD, Node, Tree


class Placement:
    """Lists of levels go from the root inwards. One that starts empty knows only the Funcs that are added to it."""

    def __init__(self, tree: Tree, *, starts_empty: bool = False) -> None:
        self.tree = tree
        # The levels that enclose every use of a Func, and those that enclose its computation.
        self.locations: dict[str, list[Level]] = {}
        self.paths: dict[str, list[Level]] = {}
        # The root Funcs that its work is part of. An inline Func may have several.
        self.roots: dict[str, set[str]] = {}
        self._kinds: dict[Level, str] = {}
        for node in () if starts_empty else tree.consumers_first:
            self.add(node)

    def add(self, node: Node) -> None:
        """After its consumers."""
        tree = self.tree
        self._kinds |= {Level(node.name, loop.name): loop.kind for nest in node.nests for loop in nest.loops}
        uses = dict.fromkeys((use.consumer, use.stage) for use in tree.uses[node.name])
        first, *others = [self._around(tree[name], stage) for name, stage in uses] or [[ROOT]]
        for other in map(set, others):
            first = [level for level in first if level in other]
        sites = self.locations[node.name] = [ROOT] if node.is_output else first
        self.paths[node.name] = sites[: sites.index(node.compute) + 1] if node.compute in sites else sites
        if node.compute == ROOT:
            self.roots[node.name] = {self._leader(node)}
        else:
            self.roots[node.name] = set().union(*(self.roots[name] for name, _ in uses))

    def _around(self, node: Node, stage: int) -> list[Level]:
        nest, shared = node.nests[stage], []
        if (level := nest.compute_with) and (other := self.tree.by_name.get(level.func)):
            names = other.nests[max(level.stage, 0)].names
            shared = (
                [Level(other.name, name) for name in names[names.index(level.loop) :]] if level.loop in names else []
            )
        return [*self.paths[node.name], *reversed(shared), *(Level(node.name, name) for name in reversed(nest.names))]

    def _leader(self, node: Node) -> str:
        """Funcs that share loops count as one."""
        others = (nest.compute_with.func for nest in node.nests if nest.compute_with)
        other = next((name for name in others if name != node.name and name in self.tree.by_name), None)
        return self._leader(self.tree[other]) if other else node.name

    def kind(self, level: Level) -> str:
        return self._kinds.get(level, SERIAL)

    def within(self, name: str, level: Level) -> set[str]:
        """The kinds of loop that the Func would be inside there."""
        sites = self.locations[name]
        return {self.kind(other) for other in sites[: sites.index(level) + 1]}

    def is_in_a_warp(self, node: Node) -> bool:
        """Whether it is computed just outside its host's lanes, and dealt out among their registers."""
        if node.compute not in self.locations[node.name][1:] or not all(nest.of_kind(LANE) for nest in node.nests):
            return False
        return self.kind(node.compute) == THREAD and any(
            nest.of_kind(THREAD, LANE)[:2] == [*nest.of_kind(LANE), node.compute.loop]
            for nest in self.tree[node.compute.func].nests
        )

    def gpu_depth(self, name: str, level: Level) -> str:
        """THREAD, BLOCK, or SERIAL on the host."""
        kinds = self.within(name, level)
        return THREAD if kinds & {THREAD, LANE} else BLOCK if BLOCK in kinds else SERIAL
