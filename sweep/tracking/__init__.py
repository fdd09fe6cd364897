"""A copy of the results store in MLflow. docs/mlflow.md says what it shows.

Importing this package does not import MLflow, which takes seconds.
"""

from sweep.store.folder import Store
from sweep.tracking.background import following
from sweep.tracking.checking import check

__all__ = ["check", "following", "sync"]


def sync(store: Store) -> None:
    """Bring MLflow up to date with one sweep, or raise `SweepError` with the cause and the fix."""
    from sweep.tracking.follower import Follower

    Follower(store).catch_up()
