"""Installing tpucluster when somebody else's ``import jax`` has finished.

Importing JAX any sooner would freeze its settings before a script has set its own. A finder on
``sys.meta_path`` lets the usual machinery find the module, and wraps its loader. The callback runs
when the module's own code has run, and the finder then removes itself.

With TPUCLUSTER_ENABLE set this loads in every Python process, so it imports next to nothing.
"""

import os
import sys

from tpucluster._base.switches import SUPERVISOR, is_on, is_watch_asked

TYPE_CHECKING = False  # Type checkers honour the name; importing typing takes milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

is_enabled = False


def enable() -> None:
    """What TPUCLUSTER_ENABLE does as Python starts."""
    global is_enabled
    if is_enabled:  # Python may read a .pth file twice.
        return
    is_enabled = True
    value = os.environ.get("TPUCLUSTER_ENABLE", "")
    if is_on(os.environ, "TPUCLUSTER_ENABLE") and not is_on(os.environ, "TPUCLUSTER_DISABLE"):
        if is_watch_asked(os.environ):
            from tpucluster._watch.exit import sys_exit

            sys_exit.wrap()
        if os.environ.get(SUPERVISOR):
            from tpucluster._watch.exit import early

            early.start()
    after_import("jax", lambda: _install_if_asked(value))


def _install_if_asked(value: str) -> None:
    try:
        from tpucluster._base.settings import Settings

        if Settings({"TPUCLUSTER_ENABLE": value}).flag("TPUCLUSTER_ENABLE", default=False):
            from tpucluster._install import hook_jax

            hook_jax()
            if os.environ.get(SUPERVISOR):
                from tpucluster._watch.exit.supervisor import supervisor

                supervisor.start_locating()
    except Exception as error:  # It must not fail a script's `import jax`.
        print(f"tpucluster: not installed: {error}", file=sys.stderr)


def after_import(name: str, callback: "Callable[[], object]") -> None:
    """Call ``callback`` when the top-level module ``name`` has been imported."""
    if name in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, _Finder(name, callback))


class _Finder:
    """Wraps the loader of one module, and steps aside once that has been imported."""

    def __init__(self, name: str, callback: "Callable[[], object]") -> None:
        self._name = name
        self._callback = callback
        self._searching = False

    def find_spec(
        self, fullname: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        # It stays in place until the module has run: libraries call find_spec() just to look.
        if fullname != self._name or self._searching:
            return None
        import importlib.util

        self._searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self._finish)  # type: ignore[assignment]
        return spec

    def _finish(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            self._callback()


class _Loader:
    """Runs the real loader, and then the callback."""

    def __init__(self, loader: "Any", finish: "Callable[[], None]") -> None:
        self._loader = loader
        self._finish = finish

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def __reduce_ex__(self, protocol: object) -> "Any":
        """Pickle or copy as the real loader, since a spec may be pickled."""
        import copy

        return copy.copy, (self._loader,)

    def exec_module(self, module: "Any") -> None:
        # A loader wrapped by an earlier hook unwraps itself in turn, so callbacks run in order.
        module.__loader__ = self._loader
        module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._finish()
