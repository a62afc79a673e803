import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded_on_one_thread_in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def no_cause(monkeypatch):
    """Naming the cause of a mismatch takes seconds."""
    monkeypatch.setattr("ulpfuzz.testing.matching._cause", lambda *_: None)
