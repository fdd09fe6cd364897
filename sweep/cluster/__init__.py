"""A cluster from `ray up`, as the laptop sees it. docs/cluster.md describes it.

All goes over ssh, and Ray is imported only on the head or in a child process: a local sweep must
be free to set Ray's variables before its first import.
"""

from sweep.cluster.cluster import Cluster
from sweep.cluster.discovery import find_cluster
from sweep.cluster.existing_ray import Ray, find_ray
from sweep.cluster.unfinished import unfinished_elsewhere

__all__ = ["Cluster", "Ray", "find_cluster", "find_ray", "unfinished_elsewhere"]
