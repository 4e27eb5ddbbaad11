"""Running a user's file as it is on disk now, and saying where it went wrong."""

import contextlib
import importlib.util
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from symloss.build.inputs import Inputs
from symloss.build.mistakes import CommandError, shown, suggest
from symloss.errors import DefinitionError

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_SYMLOSS = Path(__file__).parents[1]


@dataclass(frozen=True)
class Source:
    """A file or a dotted module. It may import from `root`, and a file from its own folder."""

    target: Path | str
    root: Path

    def __str__(self) -> str:
        return shown(self.target) if isinstance(self.target, Path) else self.target


@contextlib.contextmanager
def imported(source: Source, inputs: Inputs) -> Iterator[ModuleType]:
    """The source's module.

    It is forgotten afterwards together with its helpers, so that another source can have helpers
    of the same names.
    """
    target, folders = source.target, [source.root]
    if isinstance(target, Path):
        inputs.note_code(target)
        _require_file(target, inputs)
        top = next(x for x in target.parents if not _is_package(x))
        folders = [top, target.parent, source.root]
    else:
        inputs.glob(source.root, "*.py")
    with _fresh_imports(folders, inputs):
        try:
            module = _import(target, folders[0])
        except (Exception, SystemExit) as error:
            raise _explain(error, source) from None
        yield module


def _require_file(path: Path, inputs: Inputs) -> None:
    if not path.is_file():
        neighbours = [file.name for file in inputs.glob(path.parent, "*.py")]
        raise CommandError(f"there is no file {shown(path)}{suggest(path.name, neighbours)}")


def _is_package(folder: Path) -> bool:
    return folder.name.isidentifier() and (folder / "__init__.py").is_file()


def _import(target: Path | str, top: Path) -> ModuleType:
    if isinstance(target, str):
        return importlib.import_module(target)
    if target.parent != top and target.stem.isidentifier():
        name = ".".join(target.relative_to(top).with_suffix("").parts)
        # The package's name may belong to another one that is imported already.
        package = importlib.util.find_spec(name.partition(".")[0])
        if package and package.origin and Path(package.origin).parents[1] == top:
            return importlib.import_module(name.removesuffix(".__init__"))
    # Under its own name, a file such as signal.py would take the place of a library.
    loader = _FreshLoader("_symloss_source", str(target))
    spec = importlib.util.spec_from_file_location(loader.name, target, loader=loader)
    assert spec is not None
    sys.modules[loader.name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    # As `import` does, list it after the modules that it imported.
    sys.modules[loader.name] = sys.modules.pop(loader.name)
    return module


class _FreshLoader(SourceFileLoader):
    """Does without bytecode, which hides an edit that keeps a file's size and second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


@dataclass
class _FreshFinder:
    inputs: Inputs

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if not isinstance(finder, _FreshFinder))
        spec = next(filter(None, (x.find_spec(name, path, target) for x in others)), None)
        if spec and type(spec.loader) is SourceFileLoader:
            file = Path(spec.loader.path)
            if not _is_installed(file):
                self.inputs.note_code(file)
                spec.loader = _FreshLoader(name, str(file))
        return spec


@contextlib.contextmanager
def _fresh_imports(folders: Sequence[Path], inputs: Inputs) -> Iterator[None]:
    finder, search_path, known = _FreshFinder(inputs), sys.path.copy(), set(sys.modules)
    sys.meta_path.insert(0, finder)
    sys.path[:0] = map(str, folders)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        new = (name for name in list(sys.modules) if name.partition(".")[0] not in known)
        for name in [name for name in new if _lies_in(folders, sys.modules[name])]:
            del sys.modules[name]
        sys.meta_path.remove(finder)
        sys.path[:] = search_path


def _lies_in(folders: Sequence[Path], module: ModuleType) -> bool:
    spec = getattr(module, "__dict__", {}).get("__spec__")
    if not isinstance(spec, ModuleSpec):
        return False
    places = [spec.origin] if spec.origin else spec.submodule_search_locations or []
    return any(_is_users(x) and any(map(x.is_relative_to, folders)) for x in map(Path, places))


def _is_installed(file: Path) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return in_packages or file.is_relative_to(_STANDARD_LIBRARY)


def _is_users(file: Path) -> bool:
    return file.is_absolute() and not (_is_installed(file) or file.is_relative_to(_SYMLOSS))


def _explain(error: BaseException, source: Source) -> DefinitionError:
    frames = [x for x in traceback.extract_tb(error.__traceback__) if _is_users(Path(x.filename))]
    where, cause = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else source, str(error)
    if isinstance(error, DefinitionError) and cause.partition(": ")[0].rpartition(":")[2].isdigit():
        return error  # It names its line already.
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        where, cause = f"{error.filename}:{error.lineno}", error.msg
    if isinstance(error, SystemExit):
        cause = 'it exits when imported; put a script\'s work under `if __name__ == "__main__":`'
    return DefinitionError(f"{where}: {type(error).__name__}: {cause}")
