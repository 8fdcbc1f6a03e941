import pytest

from relaywatch.execute.pool.idle import IDLE_WORKERS


@pytest.fixture
def workers_environment(monkeypatch):
    """Sets variables for new workers, which are not kept."""
    IDLE_WORKERS.retire_all()
    yield monkeypatch
    IDLE_WORKERS.retire_all()
