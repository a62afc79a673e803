"""An entry of a known list covers its own fault, and no other of the same op."""

import shutil
import tomllib

import pytest
from support import DATA, kernel_file, ulpfuzz

RIGHT = "np.maximum(input, input.dtype.type(0))"
ONE_FOR_ZERO = f"np.where(input == 0, input.dtype.type(1), {RIGHT})"
OTHERS = {
    "ones everywhere": "np.ones_like(input)",
    "a clamp at 6": f"np.minimum({ONE_FOR_ZERO}, input.dtype.type(6))",
    "100 for 0": ONE_FOR_ZERO.replace("type(1)", "type(100)"),
}


def night(folder, result, *options, seed=2):
    backend = kernel_file(folder, f"def relu(input): return {result}")
    fixed = "--cases", 80, "--workers", 1, "--dtypes", "float32", "--seed", seed
    return ulpfuzz("run", "--backends", backend, *fixed, *options, cwd=folder)


@pytest.fixture(scope="module")
def todays_list(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accepted")
    done = night(folder, ONE_FOR_ZERO, seed=1)
    assert ulpfuzz("accept", "out", "--known", "known.toml", cwd=folder).status == 0
    return done, folder / "known.toml"


@pytest.fixture(params=["today", "first release"])
def options(request, todays_list, tmp_path):
    if request.param == "today":
        return "--known", todays_list[1]
    shutil.copytree(DATA / "first_release", tmp_path / "stored")
    return "--known", "stored/known.toml", "--corpus", "stored/corpus"


def test_no_ulps_are_shown_or_stored_where_the_right_value_is_0(todays_list):
    done, path = todays_list
    (entry,) = tomllib.loads(path.read_text())["known"]
    assert (entry["max_error"], "max_ulp" in entry) == (2, False)
    assert done.findings[0]["error_ulps"] < 1e9
    assert "ULP" not in done.stdout


def test_the_accepted_fault_stays_known(tmp_path, options):
    done = night(tmp_path, ONE_FOR_ZERO, *options)
    assert (done.status, done.statuses) == (0, ["known"])


@pytest.mark.parametrize("fault", OTHERS)
@pytest.mark.slow
def test_another_fault_is_news(tmp_path, options, fault):
    done = night(tmp_path, OTHERS[fault], *options)
    assert done.status == 1
    assert {"new", "worse"} & set(done.statuses)
