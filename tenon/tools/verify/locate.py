"""Follows the compiler step by step, to the first that changes the answers."""

from functools import partial

from tenon.errors import InputError
from tenon.ir.core import Graph
from tenon.passes import pipeline
from tenon.passes.manager import run_passes
from tenon.tools.inputs import Arrays
from tenon.tools.verify.changed_nodes import changed_nodes
from tenon.tools.verify.kernels import KernelChain, KernelChecker, KernelRunner
from tenon.tools.verify.results import Culprit
from tenon.tools.verify.tolerance import first_difference
from tenon.tools.verify.trial import Trial


def locate(trial: Trial, imported: Graph, expected: Arrays, from_file: bool) -> Culprit:
    """Why a module's answers are not the expected ones. One `from_file` may come from another compiler or model."""
    compare = partial(trial.tolerance.compare_run, expected=expected)
    if difference := first_difference(compare(partial(trial.interpret, imported))):
        detail = f"The model as imported already differs in {difference.name!r}: {difference.detail}."
        return Culprit("import", "", (), detail)

    graph = imported.copy()
    for step in [*pipeline.PORTABLE, *pipeline.TO_KERNELS]:
        if step.switch is not None and step.switch not in trial.options.enabled:
            continue
        before = graph.copy()
        run_passes(graph, [step], trial.options)
        if difference := first_difference(compare(partial(trial.interpret, graph))):
            detail = f"The pass {step.name} is the first to change {difference.name!r}: {difference.detail}."
            return Culprit("pass", step.name, changed_nodes(trial, before, graph, difference.name), detail)

    module = trial.build(graph)
    if from_file and not first_difference(compare(partial(trial.run, module))):
        detail = "Compiled anew, the model is right. The module comes from another model, options or release."
        return Culprit("artifact", "", (), detail)

    runner = KernelRunner(trial.build, trial.device)
    checker = KernelChecker(trial.seed, runner, trial.tolerance)
    trial.interpret(graph, checker)
    if checker.culprit:
        return checker.culprit

    if not first_difference(compare(partial(trial.run, trial.build(graph, reuse_memory=False)))):
        detail = "Each pass and kernel is right, and so is the module without reuse of memory: the plan is wrong."
        return Culprit("memory", "memory_optimization", (), detail)

    try:
        chained = trial.interpret(graph, KernelChain(trial.seed, runner))
    except InputError:
        chained = None
    if chained is None or not first_difference(trial.tolerance.compare_run(partial(trial.run, module), chained)):
        detail = "Each pass and kernel is within the tolerance, but the model amplifies their rounding errors."
        return Culprit("rounding", "", (), detail)
    return Culprit("host", "", (), "Each pass and kernel is right, so the host program that joins them is wrong.")
