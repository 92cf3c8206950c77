"""Reads the Ascend wheels as archives. They cannot be imported without Huawei's libraries."""

import ast
import os
import re
from functools import cache, cached_property
from importlib.util import resolve_name
from pathlib import Path
from zipfile import ZipFile

import yaml

FOLDER = Path(
    os.environ.get("SAGE_ASCEND_WHEELS", Path(__file__).parents[2] / ".venv" / "ascend-wheels")
)
OPERATORS = "torch_npu/csrc/aten/npu_native_functions_by_codegen.yaml"


@cache
def find_wheels(package):
    return [Wheel(path) for path in sorted(FOLDER.glob(f"{package}-*.whl"))]


class Wheel:
    def __init__(self, path):
        self.package, self.version = path.name.split("-")[:2]
        self.archive = ZipFile(path)
        self.files = set(self.archive.namelist())
        self._trees = {}

    @cached_property
    def native_operators(self):
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        table = yaml.load(self.archive.read(OPERATORS), loader)
        entries = [*table["supported"], *table["autograd"]]
        schemas = [entry["func"] if isinstance(entry, dict) else entry for entry in entries]
        return {f"aten::{schema.partition('(')[0]}" for schema in schemas}

    @cached_property
    def library(self):
        return self.archive.read(f"{self.package}/lib/lib{self.package}.so")

    def has_compiled(self, text):
        """Whether a string of the library ends so: a linker merges strings by their ends."""
        return f"{text}\0".encode() in self.library

    def has_string(self, text):
        """Whether the library or the Python code holds this string."""
        quoted = re.compile(f"[\"']{re.escape(text)}[\"']".encode())
        sources = (self.archive.read(name) for name in self.files if name.endswith(".py"))
        return self.has_compiled(text) or any(map(quoted.search, sources))

    def file_of(self, module):
        stem = module.replace(".", "/")
        return next((f for f in (f"{stem}/__init__.py", f"{stem}.py") if f in self.files), None)

    def tree(self, module):
        if module not in self._trees:
            self._trees[module] = ast.parse(self.archive.read(self.file_of(module)))
        return self._trees[module]

    def imported_from(self, module, statement):
        """The full name of the module in one of `module`'s `from ... import` statements."""
        package = Path(self.file_of(module)).parent.as_posix().replace("/", ".")
        return resolve_name("." * statement.level + (statement.module or ""), package)
