from tests.clmodels.conftest import one_thread  # noqa: F401
