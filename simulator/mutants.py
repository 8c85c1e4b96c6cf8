"""`python -m simulator.mutants [SEED [COUNT]]` plants one-line bugs, and counts those caught.

Cosmic Ray makes the changes. Every place that it can change is equally likely, and then every
change of that place. The draw goes by a line's text, so that an edit elsewhere leaves it alone.
"""

import ast
import hashlib
import os
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from cosmic_ray import plugins
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code

from simulator import copies

_ROOT = copies.REPOSITORY
_TARGETS = (
    "layers/spotrl_coordinator/decide/**/*.py",
    "layers/spotrl_coordinator/step.py",
    "trainer/spotrl_trainer/node/supervisor.py",
)
_STORMS = (
    "import sys; from simulator.storm import first_broken_promise as broken; "
    "sys.exit(broken(range(200)))"
)
# The part of the suite that has these files for its subject, quickest first.
_TESTS = ("tests/trainer/node", "tests/coordinator", "tests/client", "tests/stack")
_LONGEST_S = 400  # A mutant that takes longer hangs, which fails a test too.


@dataclass(frozen=True)
class Mutant:
    file: str
    line: int
    code: str
    mutated: str

    def __str__(self) -> str:
        old, new = (text.splitlines()[self.line - 1].strip() for text in (self.code, self.mutated))
        return f"{self.file}:{self.line}\n    - {old}\n    + {new}"


def _rank(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


def _annotations(code: str) -> Iterator[tuple[int, int]]:
    """Each line and column of a type, whose change would say nothing about the tests."""
    for node in ast.walk(ast.parse(code)):
        if hint := getattr(node, "annotation", None) or getattr(node, "returns", None):
            yield from ((hint.lineno, n) for n in range(hint.col_offset, hint.end_col_offset))


def draw(seed: int, count: int) -> list[Mutant]:
    kinds = {name: plugins.get_operator(name) for name in sorted(plugins.operator_names())}
    operators = {name: kind() for name, kind in kinds.items() if not kind.arguments()}
    places: dict[bytes, list[tuple[bytes, str, int, Any, int]]] = defaultdict(list)
    for path in sorted(path for pattern in _TARGETS for path in _ROOT.glob(pattern)):
        code, file = path.read_text(), str(path.relative_to(_ROOT))
        nodes, types = list(ast_nodes(get_ast(code))), set(_annotations(code))
        lines = code.splitlines()
        for name, operator in operators.items():
            starts = (start for node in nodes for start, _ in operator.mutation_positions(node))
            for occurrence, (line, column) in enumerate(starts):
                if (line, column) not in types:
                    place = _rank(seed, path.name, lines[line - 1], column)
                    change = _rank(place, name, len(places[place]))
                    places[place].append((change, file, line, operator, occurrence))
    mutants = []
    for place in sorted(places)[:count]:
        _, file, line, operator, occurrence = min(places[place], key=lambda change: change[0])
        code = (_ROOT / file).read_text()
        mutants.append(Mutant(file, line, code, mutate_code(code, operator, occurrence)))
    return mutants


def _failure(copy: copies.Copy, *arguments: str) -> str | None:
    variables = os.environ | {"PYTHONPATH": copy.python_path}
    try:
        done = subprocess.run(
            [sys.executable, "-P", *arguments],
            cwd=_ROOT,
            env=variables,
            capture_output=True,
            text=True,
            timeout=_LONGEST_S,
        )
    except subprocess.TimeoutExpired:
        return "it hangs"
    lines = (done.stderr + done.stdout).strip().splitlines()
    failed = [line for line in lines if line.startswith("FAILED")]
    return (failed or lines)[-1] if done.returncode else None


def judge(*edits: tuple[str, str, str]) -> tuple[str, str]:
    """What caught these changes, and how."""
    copy = copies.Copy(*edits)
    if broken := _failure(copy, "-c", _STORMS):
        return "storms", broken
    if failed := _failure(copy, "-m", "pytest", "-qx", "-m", "not slow", *_TESTS):
        return "tests", failed
    return "nothing", ""


def main(seed: int = 0, count: int = 60) -> None:
    mutants, caught = draw(seed, count), Counter[str]()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        unchanged = pool.submit(judge)
        verdicts = pool.map(lambda m: judge((m.file, m.code, m.mutated)), mutants)
        if (verdict := unchanged.result())[0] != "nothing":
            pool.shutdown(cancel_futures=True)
            sys.exit(f"the {verdict[0]} fail without any change: {verdict[1]}")
        for mutant, (by, how) in zip(mutants, verdicts, strict=True):
            caught[by] += 1
            print(f"{mutant}\n    caught by {by}: {how[:150]}".rstrip(": "), flush=True)
    print(f"of {count}: storms caught {caught['storms']}, and tests {caught['tests']} more")
    print(f"{caught['nothing']} are left: each is a missing test, unless it changes no behaviour")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
