import subprocess
import sys

import pytest


def test_a_cached_kernel_is_invalidated_by_a_change_in_another_package(tmp_path):
    for package in "callers", "callees", "constants":
        (tmp_path / "project" / package).mkdir(parents=True)
    (tmp_path / "project/callers/caller.py").write_text(
        "from sr_plugins.runtime.compilation import kernel\nfrom project.callees import callee\n"
        "@kernel\ndef run(): return callee.get_value()\n"
        "print(run(), sum(run.stats.cache_hits.values()))"
    )
    (tmp_path / "project/callees/callee.py").write_text(
        "import numba\nfrom project.constants.values import VALUE\n"
        "@numba.njit\ndef get_value(): return VALUE"
    )
    for value, expected_hit_count in (1, 0), (1, 1), (22, 0):
        (tmp_path / "project/constants/values.py").write_text(f"VALUE = {value}")
        command = [sys.executable, "-c", "import project.callers.caller"]
        output = subprocess.check_output(command, cwd=tmp_path, text=True)
        assert output.split() == [str(value), str(expected_hit_count)]


@pytest.mark.parametrize("fault", ["*.nbi", "*.nbc", "full disk"])
def test_a_damaged_cache_or_a_full_disk_only_costs_a_compilation(fault, tmp_path):
    (tmp_path / "module.py").write_text(
        "from sr_plugins.runtime.compilation import kernel\n@kernel\ndef run(): return 7\n"
    )

    def run_kernel(setup=""):
        script = f"from module import run\n{setup}\nprint(run(), len(run.stats.cache_hits))"
        return subprocess.check_output(
            [sys.executable, "-c", script], cwd=tmp_path, text=True
        ).split()

    if fault == "full disk":
        pytest.importorskip("resource")
        limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))"
        assert run_kernel(limit) == ["7", "0"]
        return
    run_kernel()
    (path,) = tmp_path.rglob(fault)
    path.write_bytes(path.read_bytes()[:60])
    assert [run_kernel(), run_kernel()] == [["7", "0"], ["7", "1"]]


def test_the_command_announces_only_a_compilation(tmp_path):
    (tmp_path / "module.py").write_text(
        "from sr_plugins.cli.common import announce_compilation\n"
        "from sr_plugins.runtime.compilation import kernel\n"
        "@kernel\ndef run(): return 7\nwith announce_compilation(): run()"
    )
    command = [sys.executable, "-c", "import module"]
    outputs = [
        subprocess.run(command, cwd=tmp_path, capture_output=True, check=True) for _ in range(2)
    ]
    assert [output.stderr.count(b"Compiling") for output in outputs] == [1, 0]
