"""pyproject.toml declares the libraries that the product imports, and no others."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
DECLARED = {canonicalize_name(one.name): one for one in map(Requirement, PROJECT["dependencies"])}
THROUGH_OTHERS = {"lxml"}  # BeautifulSoup is told to use it


def imports():
    """Each dotted name that is imported from a library, anywhere in a file."""
    for path in (path for folder in ("app", "core", "tui") for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for parts in ((prefix + alias.name).split(".") for alias in node.names):
                    if parts[0] not in {*sys.stdlib_module_names, "llmchat"}:
                        yield parts


def test_the_declared_libraries_are_the_imported_ones():
    distributions = {module: names[0] for module, names in packages_distributions().items()}
    imported = [(canonicalize_name(distributions.get(parts[0], parts[0])), parts) for parts in imports()]
    assert {library for library, _ in imported} | THROUGH_OTHERS == DECLARED.keys()

    operators = {library: {limit.operator for limit in one.specifier} for library, one in DECLARED.items()}
    assert [library for library in DECLARED if ">=" not in operators[library]] == []
    private = {library for library, parts in imported if any(part.startswith("_") for part in parts)}
    assert [library for library in private if "<" not in operators[library]] == []
