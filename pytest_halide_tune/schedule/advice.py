"""The changes to a manual schedule, as code that takes the place of the changed Funcs' scheduling calls."""

import re
from dataclasses import replace

from pytest_halide_tune.ir.model import Model, is_unnamed
from pytest_halide_tune.schedule import printing
from pytest_halide_tune.schedule.descriptions import func_titles, loop_title
from pytest_halide_tune.schedule.differences import differences
from pytest_halide_tune.schedule.directives import FAST_PATH, Directive, Schedule
from pytest_halide_tune.schedule.rendering import render
from pytest_halide_tune.schedule.tree import Tree


def code_to_paste(manual: Tree, tuned: Tree, model: Model, *, inputs: str, outputs: str, is_python: bool) -> list[str]:
    """A heading and then the code. `inputs` and `outputs` are Python."""
    replaced = _with_dependants({difference.func for difference in differences(manual, tuned)}, manual, tuned)
    if not replaced:
        return []
    rendered = render(tuned)
    calls = [call for call in rendered if call.func in replaced]
    # Calling `in` again gives the wrapper that the generator has made.
    named = replaced | {arg for call in calls for kind, arg in zip(call.kinds, call.args, strict=True) if kind == "f"}
    for node in reversed(tuned.nodes):
        named |= set(node.made_from) if node.name in named else set()
    schedule = tuple(call for call in rendered if call.func in replaced or call.makes in named)
    args = {node.name: [arg.name for arg in node.args] for node in tuned.nodes}
    body = printing.to_paste(_with_named_loops(schedule, tuned), model, args, is_python=is_python)
    if is_python:
        has_a_fast_path = any(call.method == FAST_PATH for call in calls)
        body = [f"pipeline = hl.Pipeline([{outputs}])", *[f"inputs = [{inputs}]"] * has_a_fast_path, *body]
        # In a scope of its own, or its names would hide the module's from the whole of `generate`.
        code = ["def tuned_schedule():", *(f"    {line}".rstrip() for line in body), "tuned_schedule()"]
    else:
        code = ["{", *(f"    {line}" for line in ["Pipeline pipeline = get_pipeline();", *body]), "}"]
    titles = func_titles(manual)
    own = [titles[node.name] for node in manual.nodes if node.name in replaced and not node.is_input]
    dropped = [
        titles[func.name]
        for func in model.funcs
        if func.name in replaced and any(stage.schedule.specializations for stage in func.stages)
    ]
    caution = f"They drop your specializations of {', '.join(dropped)}, so other calls may be slower. " * bool(dropped)
    heading = f"To make them, delete your scheduling calls on {', '.join(own)}, and end the schedule with:"
    return [caution + heading, *code]


def _with_dependants(changed: set[str], *trees: Tree) -> set[str]:
    """A Func's wrappers go with it. So do the Funcs on either side of a loop that has no name to be called by."""
    pairs = []
    for tree in trees:
        for node in tree.nodes:
            pairs += [(node.wrapper.of, node.name), (node.name, node.wrapper.of)] if node.wrapper else []
            for level in filter(
                None, (node.compute, node.store, node.hoist, *(nest.compute_with for nest in node.nests))
            ):
                if is_unnamed(level.loop) and all(arg.name != level.loop for arg in tree[level.func].args):
                    pairs += [(level.func, node.name), (node.name, level.func)]
    while more := {second for first, second in pairs if first in changed} - changed:
        changed |= more
    return changed


def _with_named_loops(schedule: Schedule, tree: Tree) -> Schedule:
    """Halide's number for a Var would change as soon as the calls that made it were deleted."""
    args, names = {arg.name for node in tree.nodes for arg in node.args}, dict[str, str]()
    taken = args | {arg for call in schedule for arg in call.args}
    for node in tree.nodes:
        for nest in node.nests:
            for old in (name for split in nest.splits for name in (split.old, split.outer, split.inner)):
                if re.match(r"v\d+", old) and old not in args and old not in names:
                    new = re.sub(r"\W+", "", loop_title(old, node, nest))
                    while new in taken:
                        new += "_"
                    taken.add(names.setdefault(old, new))

    def renamed(call: Directive) -> Directive:
        pairs = zip(call.kinds, call.args, strict=True)
        return replace(call, args=tuple(names.get(arg, arg) if kind == "v" else arg for kind, arg in pairs))

    return tuple(map(renamed, schedule))
