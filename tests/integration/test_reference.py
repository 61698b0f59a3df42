"""The built API reference against the members that the packages export at run time."""

import importlib
import inspect
import re
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

import automata as am

ROOT = Path(__file__).parents[2]
# These export nothing that the top-level page lacks.
PACKAGES_WITHOUT_PAGE = {"automata.cli", "automata.formats"}


def list_documented_modules():
    pages = (ROOT / "docs" / "reference").glob("*.md")
    return [re.search(r"^::: (\S+)", page.read_text("utf-8"), re.MULTILINE)[1] for page in pages]


def list_public_members(module_name):
    module = importlib.import_module(module_name)
    for name in module.__all__:
        member = getattr(module, name)
        if not inspect.ismodule(member):
            yield f"{module_name}.{name}"
        for base in member.__mro__ if inspect.isclass(member) else ():
            if base.__module__.startswith("automata."):
                for key, value in vars(base).items():
                    is_routine = inspect.isroutine(value) or isinstance(value, property)
                    if is_routine and not key.startswith("_"):
                        yield f"{module_name}.{name}.{key}"


def test_every_package_has_a_page():
    packages = {f"automata.{name}" for name in am.__all__ if inspect.ismodule(getattr(am, name))}
    assert packages - set(list_documented_modules()) == PACKAGES_WITHOUT_PAGE


@pytest.mark.manual
def test_manual_builds_and_lists_every_public_member(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    inventory = zlib.decompress((tmp_path / "objects.inv").read_bytes().split(b"\n", 4)[4])
    documented = {line.split()[0] for line in inventory.decode().splitlines()}
    filters = re.findall(r'"!\^\((.*)\)\$"', (ROOT / "mkdocs.yml").read_text("utf-8"))
    internal_names = set("|".join(filters).split("|"))
    missing = [
        name
        for module_name in list_documented_modules()
        for name in list_public_members(module_name)
        if name not in documented and name.rpartition(".")[2] not in internal_names
    ]
    assert not missing, " ".join(missing)
