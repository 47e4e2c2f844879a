"""The cache of machine code never serves what is stale, damaged or another user's."""

import math
import operator
import os
import runpy
import sys
import threading
import tomllib
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import numba
import numpy as np
import pytest
from numba.core import config

from standoff import StandoffError
from standoff._core import compiling
from standoff._core.compiling import cache, key
from standoff._core.jit import entry

CALLEES = '''
import numpy as np
from standoff._core.jit import kernel, shared_kernel

SHIFT, TABLE, UNUSED = 1, np.array([10, 20]), 0

@shared_kernel
def doubled(value):
    return 2 * value

@kernel
def shifted(value):
    """Add a constant."""
    return doubled(value) + SHIFT + TABLE[1]

@kernel
def uncalled(value):
    return value + 7
'''
CALLER = """
from standoff._core.jit import entry

@entry
def answer(pair):
    return callees.shifted(pair.first) + 100
"""
Pair = namedtuple("Pair", "first second")
posix = pytest.mark.skipif(os.name != "posix", reason="Owners and modes are POSIX's.")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    cache._warn_of_no_cache.cache_clear()
    return tmp_path / "standoff"


def fresh_entry(monkeypatch, old="", new="", path="here.py"):
    """Import the two modules anew, as another process would, with one edit."""
    callees, caller = ModuleType("callees"), ModuleType("caller")
    caller.callees = callees
    for module, source in (callees, CALLEES), (caller, CALLER):
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(compile(source.replace(old, new), path, "exec"), vars(module))
    return caller.answer


@pytest.mark.parametrize(
    ("old", "new", "expected", "files"),
    [
        ("+ 100", "+ 200", 227, 2),
        ("+ SHIFT", "- SHIFT", 125, 2),
        ("= 1, np", "= 2, np", 128, 2),
        ("= 1, np", "= 1.5, np", 127.5, 2),
        ("[10, 20]", "[10, 30]", 137, 2),
        ("2 * value", "3 * value", 130, 2),
        ("pair.first", "pair.second", 129, 2),
        ("value + 7", "value + 8", 127, 1),
        ("]), 0", "]), 5", 127, 1),
        ("Add a constant.", "Add it.", 127, 1),
        ("\n@", "\n# A comment.\n\n@", 127, 1),
    ],
)
def test_an_edit_recompiles_just_what_it_changes(folder, monkeypatch, old, new, expected, files):
    assert old in CALLEES + CALLER
    assert fresh_entry(monkeypatch)(Pair(3, 4)) == 127
    assert fresh_entry(monkeypatch, old, new, "elsewhere.py")(Pair(3, 4)) == expected
    assert len(list(folder.iterdir())) == files


def test_a_struct_with_its_fields_in_another_order_is_another_kernel(folder, monkeypatch):
    assert fresh_entry(monkeypatch)(Pair(3, 4)) == 127
    assert fresh_entry(monkeypatch)(namedtuple("Pair", "second first")(3, 4)) == 129


def test_a_constant_that_is_replaced_in_a_running_process_spoils_no_file(folder, monkeypatch):
    answer = fresh_entry(monkeypatch)
    assert answer(Pair(3, 4)) == 127
    sys.modules["callees"].SHIFT = 2
    assert answer(Pair(3, 4.0)) == 128  # a new entry, over the same callee
    assert fresh_entry(monkeypatch, "= 1, np", "= 2, np")(Pair(3, 4.0)) == 128
    assert len(list(folder.iterdir())) == 2


def test_keyword_defaults_and_builtins_of_one_name_have_their_own_keys():
    def function(power, default):
        return lambda value, *, exponent=default: power(value, exponent)

    variants = (math.pow, 2), (operator.pow, 2), (math.pow, 3)
    assert len({key.key_of(function(*variant), ()) for variant in variants}) == 3


def test_what_the_key_cannot_name_is_refused(folder, monkeypatch):
    with pytest.raises(TypeError, match="cannot hold an address"):
        fresh_entry(monkeypatch, "np.array([10, 20])", "np.zeros(200_000)")(Pair(3, 4))
    with pytest.raises(TypeError, match="takes arrays, numbers and tuples"):
        entry(lambda callee: callee(1))(sys.modules["callees"].uncalled)
    assert not list(folder.glob("*.kernel"))


def test_only_the_numba_that_pip_would_install_is_used(monkeypatch):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    major, minor = map(int, compiling.NUMBA.split("."))
    assert f"numba>={major}.{minor},<{major}.{minor + 1}" in project["dependencies"]
    for other in f"{minor - 1}.0", f"{minor + 1}.0", f"{minor}0.0":
        monkeypatch.setattr(numba, "__version__", f"{major}.{other}")
        with pytest.raises(StandoffError, match="pip install"):
            runpy.run_path(compiling.__file__)


def test_each_version_and_processor_has_its_own_key(monkeypatch):
    function = fresh_entry(monkeypatch).py_func
    keys = [key.key_of(function, ())]
    for owner, name in [
        *((library, "__version__") for library in (numba, np, key.llvmlite)),
        *((config, name) for name in ("CPU_NAME", "BOUNDSCHECK")),
        (key.cpu_target.target_context.codegen(), "_tm_features"),
        (sys.implementation, "cache_tag"),
        *((key, name) for name in ("_COMPILER", "EXTENSION_SUFFIXES")),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, "another")
            keys.append(key.key_of(function, ()))
    assert len(set(keys)) == len(keys)


def with_another_keys_file(path):
    cache.cached("other", lambda: [b"other"])
    path.with_stem("other").replace(path)


def as_a_link(path):
    path.symlink_to(path.rename(path.with_name("moved")))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes() + b"\0"),
        lambda path: path.write_bytes(path.read_bytes().replace(b"first", b"fIrst")),
        with_another_keys_file,
        pytest.param(as_a_link, marks=posix),
        pytest.param(lambda path: path.chmod(0o664), marks=posix),
        pytest.param(lambda path: path.chmod(0o646), marks=posix),
    ],
)
def test_a_file_that_is_in_doubt_is_built_again(folder, spoil):
    cache.cached("key", lambda: [b"first"])
    assert cache.cached("key", pytest.fail) == [b"first"]
    spoil(folder / "key.kernel")
    assert cache.cached("key", lambda: [b"second"]) == [b"second"]
    assert cache.cached("key", pytest.fail) == [b"second"]


@posix
@pytest.mark.parametrize("fault", ["mode", "owner"])
def test_a_folder_that_another_user_could_write_to_is_not_used(folder, monkeypatch, fault):
    cache.cached("key", lambda: [b"first"])
    if fault == "mode":
        folder.chmod(0o777)
    elif os.geteuid() == 0:
        os.chown(folder, 1234, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.warns(UserWarning, match="set NUMBA_CACHE_DIR"):
        assert cache.cached("key", lambda: [b"second"]) == [b"second"]


def test_a_read_only_folder_is_read(folder, monkeypatch):
    cache.cached("key", lambda: [b"first"])
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert cache.cached("key", pytest.fail) == [b"first"]


def test_of_two_that_want_one_kernel_only_one_builds_it(folder):
    builds, both = [], threading.Barrier(2)

    def build():
        builds.append(threading.Event().wait(0.1))
        return [b"code"]

    def want(_):
        both.wait()
        return cache.cached("key", build)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(want, range(2))) == [[b"code"]] * 2
    assert len(builds) == 1


def test_the_oldest_files_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_FILES", 2)
    for age, name in enumerate("abc"):
        cache.cached(name, lambda: [b"code"])
        os.utime(folder / f"{name}.kernel", (age, age))
    assert sorted(path.stem for path in folder.iterdir()) == ["b", "c"]
